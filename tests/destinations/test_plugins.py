"""Kinds that other distributions add, and kinds whose extra is not installed."""

import os
import subprocess
import sys

import pytest

from batchgate.errors import TopologyError
from tests.destinations.test_docs import code_blocks

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "batchgate-shout"
version = "1.0"

[project.entry-points."batchgate.destinations"]
shout = "batchgate_shout:Shout"
broken = "batchgate_shout:Absent"
bare = "batchgate_shout:ShoutSettings"

[tool.hatch.build.targets.wheel]
include = ["batchgate_shout.py"]
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory, pytestconfig):
    """A folder in which the manual's example has been built and installed as a real distribution."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    (source / "pyproject.toml").write_text(PYPROJECT)
    (source / "batchgate_shout.py").write_text(
        code_blocks(pytestconfig.rootpath / "docs/destinations/plugins.md", "python")[0]
    )
    install = [
        "pip",
        "install",
        "--quiet",
        "--offline",
        "--no-cache",
        "--no-build-isolation",
        "--python",
        sys.executable,
    ]
    subprocess.run([sys.executable, "-m", "uv", *install, "--target", target, source], check=True, cwd=source)
    return target


def test_a_worker_sends_to_a_kind_that_another_distribution_adds(installed, project, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    shouting = project('[source]\npartitions = 1\n[destination]\nkind = "shout"\nending = "!"')
    shouting.produce("acme", {"id": "hello", "payload": 1})
    shouting.flush()
    shouting.start("run", "--lane", "light", env={"PYTHONPATH": os.fspath(installed)})
    assert [outcome["result"] for outcome in shouting.outcomes(at_least=1)] == ["HELLO!"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"kind": "shout", "endng": "!"}, "Did you mean `ending`"),
        ({"kind": "shuot"}, "Did you mean `shout`"),
        ({"kind": "broken"}, "failed to load batchgate_shout:Absent"),
        ({"kind": "bare"}, "`settings_type`"),
    ],
)
def test_a_wrong_plugin_or_key_is_named(installed, caller, monkeypatch, table, cause):
    monkeypatch.syspath_prepend(installed)
    with pytest.raises(TopologyError, match=cause):
        caller(table)


@pytest.mark.parametrize(
    ("module", "keys", "extra"),
    [
        ("jmespath", {"kind": "http", "item": "payload"}, "http"),
        ("standardwebhooks", {"kind": "http", "signing_secret": "whsec_AAAA"}, "http"),
        ("tokenizers", {"kind": "embeddings", "model": "m", "tokenizer": "t.json"}, "models"),
        ("jsonschema_rs", {"kind": "chat", "model": "m", "instructions": "Go.", "schema": {}}, "models"),
    ],
)
def test_a_missing_extra_gives_the_install_command(caller, monkeypatch, module, keys, extra):
    for name in [name for name in sys.modules if name.startswith((module, "batchgate.destinations.openai."))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(TopologyError, match=rf'pip install "batchgate\[{extra}\]"'):
        caller({"url": "http://127.0.0.1:8080", **keys})
