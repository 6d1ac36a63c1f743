"""The Dockerfile and the Compose file, as far as they can be run with no container engine."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from batchgate.dev.process import Child
from tests.helm.chart import ROOT, render
from tests.helm.tools import program, run
from tests.support.waiting import wait_until


def instructions():
    """The Dockerfile's stages, each a list of (instruction, the rest of its line)."""
    stages = []
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            stages.append([])
        if word.isupper():
            stages[-1].append((word, rest))
    return stages


@pytest.mark.timeout(600)
def test_the_images_install_steps_give_a_working_program_in_a_clean_environment(tmp_path):
    source, prefix = tmp_path / "src", tmp_path / "opt"
    source.mkdir()
    context = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for word, rest in instructions()[0]:
        if word == "ARG":
            environment.update([rest.split("=")])
        elif word == "COPY":
            *names, target = rest.split()
            assert set(names) <= set(context)
            for name in names:
                (ROOT / name).copy(source / target / name if target.endswith("/") else source / target)
        elif word == "RUN":
            done = run(
                "sh", "-c", rest.replace("/opt/batchgate", shlex.quote(str(prefix))), cwd=source, env=environment
            )
            assert "does not provide the extra" not in done.stderr
    shutil.rmtree(source)

    bare = {"PATH": str(prefix / "bin"), "KAFKA": "kafka:9092"}
    assert "sample" in run("batchgate", "check", ROOT / "compose" / "topology.toml", env=bare, cwd=tmp_path).stdout
    # Help imports every command.
    assert "ledger" in run("batchgate", "--help", env=bare).stdout
    run("python", "-c", "import asyncpg, faust, jmespath, confluent_kafka.schema_registry", env=bare)


def test_the_image_runs_as_the_user_that_the_chart_names():
    context = render({}).pod("light")["spec"]["securityContext"]
    assert dict(instructions()[-1])["USER"] == f"{context['runAsUser']}:{context['runAsGroup']}"


def compose_services():
    done = run(program("docker-compose"), "--file", ROOT / "compose.yaml", "config", "--format", "json")
    return json.loads(done.stdout)["services"]


def test_compose_mounts_files_that_exist_and_listens_on_loopback(tmp_path):
    services = compose_services()
    assert all(Path(volume["source"]).exists() for each in services.values() for volume in each.get("volumes", ()))
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    for volume in services["prometheus"]["volumes"]:
        shutil.copy(volume["source"], tmp_path / Path(volume["target"]).name)
    assert "rules found" in run(program("promtool"), "check", "config", tmp_path / "prometheus.yml").stdout


def test_composes_own_commands_take_its_traffic_through_both_lanes(project, broker, tmp_path):
    folder = (ROOT / "compose").copy(tmp_path / "compose")
    app = project('[destination]\nkind = "python"\nhandler = "json:dumps"', create=False)
    topology = folder / "topology.toml"
    topology.write_text(topology.read_text().replace('"sample"', f'"{app.name}"'))
    services = compose_services()
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "KAFKA": broker}

    def start(name):
        words = (services[name].get("entrypoint") or ["batchgate"]) + (services[name].get("command") or [])
        local = [word.replace("/etc/batchgate", str(folder)).replace("0.0.0.0:9100", "127.0.0.1:0") for word in words]
        return Child(local, tmp_path / f"{name}.log", environment)

    topics = start("topics")
    topics.wait(200)
    assert topics.stop() == 0, topics.output()
    processes = [start(name) for name in ("light", "heavy", "traffic")]
    try:
        wait_until(lambda: {outcome["lane"] for outcome in app.outcomes()} == {"light", "heavy"}, "both lanes", 200)
        assert {outcome["status"] for outcome in app.outcomes()} == {"succeeded"}
    finally:
        for process in processes:
            process.stop(patience=0)
            print(process.output())
