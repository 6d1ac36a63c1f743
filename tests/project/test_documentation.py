import re
import shutil
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from batchgate.topology.load import load_topology, parse_topology
from batchgate.topology.overrides import merged
from scripts.reference_pages import pages

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = sorted((ROOT / "topologies").rglob("*.toml"))
FENCED_TOML = re.compile(r"^ *```toml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
BLOCKS = {
    f"{page.relative_to(ROOT)}-{number}": textwrap.dedent(block)
    for page in PAGES
    for number, block in enumerate(FENCED_TOML.findall(page.read_text()), 1)
}


@pytest.fixture
def set_variables(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def set_variables(text):
        for name in re.findall(r"\$\{(\w+)\}", text):
            scheme = "postgresql" if re.search("DATABASE|POSTGRES|DSN", name) else "https" if "URL" in name else None
            monkeypatch.setenv(name, f"{scheme}://example.com/example" if scheme else "example")

    return set_variables


def test_the_reference_pages_are_current():
    assert [page.name for page, text in pages().items() if page.read_text() != text] == [], "Run scripts/reference"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_topology_loads(path, set_variables):
    set_variables(path.read_text())
    assert load_topology(path).name == load_topology(path, destination=False).name


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_each_toml_block_in_the_docs_is_a_topology_or_part_of_one(block, set_variables, tmp_path):
    set_variables(block)
    for schema in re.findall(r'"([\w/-]+\.avsc)"', block):
        (tmp_path / schema).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(min((ROOT / "schemas").glob("item*.avsc")), tmp_path / schema)
    document = tomllib.loads(block)
    rules = document.get("source", {}).get("rules", [])
    rest = {"name": "example", "classes": {rule["class"]: {} for rule in rules if "class" in rule}}
    if "bootstrap" not in document.get("kafka", {}):
        rest["kafka"] = {"bootstrap.servers": "127.0.0.1:9092"}
    if document.get("destination", {}).get("kind", "http") == "http":
        rest["destination"] = {"kind": "http", "url": "http://127.0.0.1:8080/"}
    assert parse_topology(merged(rest, document), tmp_path).name == document.get("name", "example")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
