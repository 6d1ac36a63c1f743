"""The demo, as someone runs it who has installed batchgate and has no checkout."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from batchgate.dev.ports import is_free
from batchgate.dev.process import Child
from batchgate.dev.runtime import find_java
from tests.support.project import BATCHGATE
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--system-certs", "--quiet"]

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def install(requirement, folder):
    """Returns the installed program."""
    run(*UV, "venv", "--python", sys.executable, folder / "venv")
    run(*UV, "pip", "install", "--python", folder / "venv", "--constraint", ROOT / "constraints.txt", requirement)
    return folder / "venv" / "bin" / "batchgate"


def environment(**changes):
    return {key: value for key, value in os.environ.items() if key not in {"JAVA_HOME", "PYTHONPATH"}} | changes


def assert_whole_story(output):
    records = re.search(r"Audit passed: ([\d,]+) records, \1 outcomes", output)[1]
    assert f"The destination received {records} items, with 0 repeats." in output
    assert re.search(r"Heavy items diverted: [1-9]", output)
    assert "\x1b" not in output


def test_a_wheel_runs_the_demo_on_apache_kafka(tmp_path):
    run(*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    program = install(next(tmp_path.glob("*.whl")), tmp_path)
    java = environment(PATH=f"{Path(find_java()).parent}{os.pathsep}{os.environ['PATH']}")
    output = run(program, "demo", "--seconds", "5", cwd=tmp_path, env=java)
    assert "Starting Apache Kafka" in output
    assert_whole_story(output)
    [example] = (tmp_path / "venv").glob("lib/*/site-packages/batchgate/topologies/quickstart.toml")
    assert json.loads(run(program, "check", "--json", example, cwd=tmp_path))["name"] == "quickstart"


def test_an_install_from_git_runs_the_demo_without_java(tmp_path):
    # A repository of the work tree as it stands, so that uncommitted changes are tested too.
    repository = tmp_path / "repository"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = {"cwd": repository, "env": {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}}
    run("git", "init", **git)
    run("git", "add", ".", **git)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", **git)
    program = install(f"git+{repository.as_uri()}", tmp_path)
    output = run(program, "demo", "--seconds", "5", cwd=tmp_path, env=environment(PATH=str(program.parent)))
    assert len([line for line in output.splitlines() if "in-process mock cluster" in line]) == 1
    assert_whole_story(output)


def test_ctrl_c_ends_the_demo_and_leaves_nothing(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    demo = Child([*BATCHGATE, "demo", "--stay"], tmp_path / "demo.log", environment(TMPDIR=str(scratch)))
    try:
        wait_until(lambda: "Five tenants" in demo.output() or demo.poll() is not None, "the traffic", timeout=400)
        assert demo.poll() is None, demo.output()
        [topology] = scratch.glob("*/demo.toml")
        ports = re.findall(r"127\.0\.0\.1:(\d+)", demo.output() + topology.read_text().partition("[source]")[0])
        demo.send_signal(signal.SIGINT)
        demo.wait(120)
    finally:
        demo.stop()
    assert "Traceback" not in demo.output()
    assert re.search(r"Ledger +http://127\.0\.0\.1:", demo.output())
    wait_until(lambda: all(is_free(int(port)) for port in ports), "the broker, the worker and the ledger to end")
    assert list(scratch.iterdir()) == []
