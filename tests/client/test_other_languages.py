import json
import os
import shutil
import subprocess
from pathlib import Path

import jgo
import pytest
from filelock import FileLock
from jsonschema import Draft7Validator

from batchgate import Client
from batchgate.dev.process import Child
from batchgate.dev.runtime import cache_folder, find_java, kafka_class_path
from tests.client.answering import HTTP, answer, published
from tests.support.programs import debian_program

SCHEMAS = Path(__file__).parents[2] / "schemas"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def kcat(broker):
    program = debian_program(lambda: shutil.which("kcat"), "kcat")

    def run(*arguments, input=b""):
        command = [program, "-b", broker, *arguments]
        return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True, timeout=120).stdout

    return run


def test_kcat_publishes_an_item_and_reads_its_outcome_with_the_trace(project, kcat):
    p = project(HTTP)
    publish = ("-P", "-t", p.names.items, "-k", "acme", "-X", "partitioner=murmur2_random")
    kcat(*publish, "-H", f"traceparent={TRACEPARENT}", input=b'{"id": "doc-17", "payload": {"text": "x"}}\n')
    answer(p, published(p, 1))
    headers, value = kcat("-C", "-t", p.names.outcomes, "-c", "1", "-q", "-f", "%h\n%s").split(b"\n")
    outcome = json.loads(value)
    Draft7Validator(json.loads((SCHEMAS / "outcome.schema.json").read_text())).validate(outcome)
    assert (outcome["id"], outcome["result"], headers.decode()) == (
        "doc-17",
        {"text": "x"},
        f"traceparent={TRACEPARENT}",
    )


def test_a_header_whose_name_is_not_utf8_does_not_stop_the_item(project, kcat):
    p = project(f"{HTTP}[source]\npartitions = 1")
    # Enough of them for the interpreter to specialise the code that reads headers.
    values = b'{"id": "a", "payload": 1}\n{"id": "b"}\n' * 100
    kcat("-P", "-t", p.names.items, "-k", "acme", "-H", b"\xff=1", input=values)
    answer(p, entries := published(p, 200))
    assert [(entry.item.id, entry.error is None) for entry in entries] == [("a", True), ("b", False)] * 100
    assert len(p.outcomes(at_least=200)) == 200


def test_java_publishes_and_reads_avro_and_puts_tenants_where_the_client_does(project, broker, tmp_path):
    p = project(f'{HTTP}[source]\nformat = "avro"\npartitions = 7')
    tenants = [f"tenant-{number}" for number in range(12)]
    with FileLock(cache_folder() / "kafka.lock"):
        avro = jgo.build("org.apache.avro:avro:1.12.2", cache_dir=cache_folder() / "maven").all_jars
    class_path = os.pathsep.join([kafka_class_path(), *map(str, avro)])
    quiet = ["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    program = [Path(__file__).with_name("JavaUser.java"), broker, p.name, SCHEMAS, "24", *tenants]
    java = Child([find_java(), *quiet, "-cp", class_path, *program], tmp_path / "java.log")
    try:
        with Client(p.path) as client:
            for tenant in tenants:
                client.send(tenant, "python", [1])
        answer(p, entries := published(p, 24))
        assert java.wait(120) == 0
    finally:
        java.stop(patience=0)
        print(java.output())
    assert len({(entry.tenant, entry.record.partition()) for entry in entries}) == len(tenants)
    assert {(entry.item.id, entry.item.weight) for entry in entries} == {("java", 2.5), ("python", None)}
    read = [json.loads(line) for line in java.output().splitlines() if line.startswith("{")]
    assert sorted((outcome["tenant"], outcome["id"], outcome["result"]) for outcome in read) == sorted(
        (tenant, id, "[1]") for tenant in tenants for id in ("java", "python")
    )
