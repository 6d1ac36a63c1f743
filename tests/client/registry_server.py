"""A real Schema Registry: Apicurio, through its Confluent-compatible API."""

import tarfile
import urllib.request
from contextlib import contextmanager

from filelock import FileLock
from jgo.maven import MavenContext

from batchgate.dev.process import Child
from batchgate.dev.runtime import cache_folder, find_java
from tests.support.waiting import free_port, wait_until

VERSION = "2.3.1.Final"


def _runner():
    folder = cache_folder() / f"apicurio-{VERSION}"
    with FileLock(cache_folder() / "apicurio.lock"):
        if not folder.exists():
            release = MavenContext(timeout=120).project("io.apicurio", "apicurio-registry-app").at_version(VERSION)
            with tarfile.open(release.artifact("all", "tar.gz").resolve()) as archive:
                archive.extractall(unpacked := folder.with_name(f"{folder.name}.part"))
            unpacked.rename(folder)
    return folder / f"apicurio-registry-app-{VERSION}-runner.jar"


@contextmanager
def registry_server(folder):
    """Gives its URL, and its process."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx300m", "-Dquarkus.http.host=127.0.0.1"]
    options += [f"-Dquarkus.http.port={port}", "-Dquarkus.datasource.jdbc.url=jdbc:h2:mem:registry"]
    server = Child([find_java(), *options, "-jar", _runner()], folder / "registry.log", cwd=folder)

    def answers():
        assert server.poll() is None, server.output()
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/subjects", timeout=60):
                return True
        except OSError:
            return False

    try:
        wait_until(answers, "the registry", 240)
        yield url, server
    finally:
        server.stop(patience=0)
