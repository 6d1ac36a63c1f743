"""The README's first steps and the recipes work as they are written, but for addresses and the topologies' names."""

import json
import os
import re
import shutil
import sys
import uuid
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from batchgate.dev.process import Child
from tests.support.endpoint import Answer, Endpoint
from tests.support.models import EMBEDDING_MODEL, llama_server, model_folder
from tests.support.programs import debian_program

ROOT = Path(__file__).parents[2]
README, RECIPES = (ROOT / "README.md").read_text(), (ROOT / "docs" / "recipes.md").read_text()


def blocks(page, heading, language):
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


@pytest.fixture
def save(broker, tmp_path):
    def save(name, toml):
        toml = re.sub(r'^name = "(\w+)"', rf'name = "\1-{uuid.uuid4().hex[:8]}"', toml, flags=re.MULTILINE)
        (tmp_path / name).write_text(toml.replace("127.0.0.1:9092", broker))

    return save


@pytest.fixture
def shell(tmp_path):
    """Runs commands in one shell, which stops at the first that fails, and returns their output."""

    def shell(*scripts, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        command = ["bash", "-e", "-o", "pipefail", "-c", "\n".join(scripts)]
        process = Child(command, tmp_path / "shell.log", os.environ | variables | {"PATH": path}, cwd=tmp_path)
        try:
            assert process.wait(280) == 0, process.output()
        finally:
            process.stop(patience=0)
        return process.output()

    return shell


def test_the_quickstart(save, shell, tmp_path):
    shutil.copytree(ROOT / "topologies", tmp_path / "topologies")
    save("topologies/quickstart.toml", (ROOT / "topologies" / "quickstart.toml").read_text())
    (script,) = blocks(README, "Your first topology", "sh")
    # The tests have the program and a broker already. Another job keeps the numbers that `kill` is given.
    output = shell("sleep 600 &", script.split("\n", 2)[2])
    assert "succeeded" in output and "Audit passed: 1 record" in output


def test_the_readmes_client(save, shell):
    (toml,), (code,) = blocks(README, "Your first topology", "toml"), blocks(README, "Your first topology", "python")
    with Endpoint() as endpoint:
        save("invoices.toml", toml.replace("http://127.0.0.1:8080", endpoint.origin))
        output = shell(
            "batchgate topics invoices.toml", "batchgate run invoices.toml &", 'python -c "$CODE"', CODE=code
        )
    assert "succeeded {'echo': 'doc-17'}" in output


def test_embedding_a_file(save, shell, tmp_path):
    recipe = "Embed a file of documents"
    debian_program(lambda: shutil.which("jq"), "jq")
    (tmp_path / "documents.csv").write_text(blocks(RECIPES, recipe, "csv")[0] + "doc-2,Blank,\n")
    shutil.copy(model_folder(EMBEDDING_MODEL) / "tokenizer.json", tmp_path)
    with llama_server(EMBEDDING_MODEL, tmp_path / "server.log", "--embeddings") as origin:
        save("documents.toml", blocks(RECIPES, recipe, "toml")[0].replace("http://127.0.0.1:8081", origin))
        output = shell(blocks(RECIPES, recipe, "sh")[1])
    row = json.loads((tmp_path / "vectors.jsonl").read_text())
    assert (row["id"], row["title"], len(row["vector"])) == ("doc-1", "Overdue", 384)
    assert re.search("doc-2.*rejected|rejected.*doc-2", output)


def test_feeding_an_api_and_redriving_its_failure(broker, save, shell, tmp_path):
    feed, mend = "Feed a rate-limited API from an existing topic", "Find a failed item and send it again"
    topic, event = f"app.events-{uuid.uuid4().hex[:8]}", json.loads(blocks(RECIPES, feed, "json")[0])
    admin, producer = AdminClient({"bootstrap.servers": broker}), Producer({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(topic, 2)])[topic].result()
    others = [event | {"event_id": number, "user": {"email": "-", "plan": "free"}} for number in range(100, 125)]
    for each in (event, event | {"event_id": 18, "type": "login"}, *others):
        producer.produce(topic, json.dumps(each))
    assert producer.flush(60) == 0
    taken = []

    def api(call):
        assert call.headers["Authorization"] == "Bearer secret" and len(call.json["contacts"]) <= 10
        if call.number == 0:
            return Answer(429, headers={"Retry-After": "1"})
        known = {
            each["ref"]: each["plan"] == "free" or (tmp_path / "mended").exists() for each in call.json["contacts"]
        }
        taken.extend(ref for ref, ok in known.items() if ok)
        results = [{"ref": ref, "ok": ok, "reason": None if ok else "no such plan"} for ref, ok in known.items()]
        return Answer(200, {"contacts": results})

    with Endpoint(api) as endpoint:
        toml = blocks(RECIPES, feed, "toml")[0].replace("http://127.0.0.1:8082", endpoint.origin)
        save("signups.toml", toml.replace('"app.events"', f'"{topic}"'))
        find, redrive = blocks(RECIPES, mend, "sh")
        output = shell(*blocks(RECIPES, feed, "sh"), find, "touch mended", redrive, CRM_TOKEN="secret")
    assert sorted(map(int, taken)) == [17, *range(100, 125)]
    assert "no such plan" in output and "redrive 1" in output
