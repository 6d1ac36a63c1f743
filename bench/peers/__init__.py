"""Installs each peer in an environment of its own, and starts it."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import jgo
from uv import find_uv_bin

from batchgate.dev.runtime import KAFKA_VERSION, cache_folder, find_java

HERE = Path(__file__).parent
PYTHON_PEERS = {
    # The newest Python that each supports.
    "arroyo": ("3.15", "sentry-arroyo==2.48.0"),
    "quix": ("3.13", "quixstreams==3.28.1"),
    "faust": ("3.14", "faust-streaming[uvloop]==0.15.3", "aiokafka==0.14.0", "packaging"),
}


@cache
def command(peer):
    if peer == "bare_copy":
        return [sys.executable, HERE / "bare_copy.py"]
    if peer == "kafka_streams":
        artifacts = f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}+org.slf4j:slf4j-nop:1.7.36"
        jars = jgo.build(artifacts, cache_dir=cache_folder() / "maven").all_jars
        return [find_java(), "-XX:+UseParallelGC", "-cp", os.pathsep.join(map(str, jars)), HERE / "StreamsPeer.java"]
    python, *packages = PYTHON_PEERS[peer]
    folder = cache_folder() / "peers" / peer
    uv = [find_uv_bin(), "--quiet", "--system-certs", "--no-config"]
    subprocess.run([*uv, "venv", "--allow-existing", "--no-project", "--python", python, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *packages, "msgspec", "fastavro"], check=True)
    return [folder / "bin" / "python", HERE / f"{peer}_peer.py"]
