"""The examples in the destinations' pages and topologies work as they are written."""

import re
from pathlib import Path

import pytest

from batchgate.topology.convert import keys_of
from batchgate.topology.destinations import settings_type
from tests.support.calls import batch_of, fates

ROOT = Path(__file__).parents[2]
PAGES = {name: (ROOT / f"docs/destinations/{name}.md") for name in ("http", "existing-apis", "embeddings", "chat")}


def code_blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


EXAMPLES = {f"{name}-{n}": text for name, path in PAGES.items() for n, text in enumerate(code_blocks(path, "toml"))} | {
    f"{name}.toml": (ROOT / f"topologies/{name}.toml").read_text() for name in ("webhooks", "embeddings", "chat")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_builds_its_destination(caller, monkeypatch, name):
    for variable in re.findall(r"\$\{(\w+)\}", EXAMPLES[name]):
        monkeypatch.setenv(variable, "whsec_c2VjcmV0")
    assert f'kind = "{caller(EXAMPLES[name]).settings.kind}"' in EXAMPLES[name]


def test_the_python_example_runs(caller, monkeypatch, tmp_path):
    page = ROOT / "docs/destinations/python.md"
    (tmp_path / "billing.py").write_text(code_blocks(page, "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    batch = batch_of({"a": {"cents": 5}, "b": {"cents": 0}})
    assert fates(caller(code_blocks(page, "toml")[0]).send(batch), batch) == {"a": "succeeded", "b": "failed"}


@pytest.mark.parametrize("kind", ["http", "python", "embeddings", "chat"])
def test_every_key_is_in_the_manual(kind):
    manual = "".join(path.read_text() for path in (ROOT / "docs/destinations").glob("*.md"))
    assert [key for key in keys_of(settings_type(kind)) if not re.search(rf"[`.\n]{key}\b", manual)] == []
