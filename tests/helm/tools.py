"""Fetches the real tools once for each machine."""

import platform
import shutil
import subprocess

from filelock import FileLock

from batchgate.dev.runtime import cache_folder

CACHE = cache_folder() / "deploy-tools"

_CONDA_PACKAGES = {
    "helm": "kubernetes-helm=4.2.0",
    "etcd": "etcd=3.4.16",
    "kube-apiserver": "kubernetes-server=1.34.3",
    "docker-compose": "docker-compose=5.5.1",
}
_STRIMZI = "1.2.0"


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=550, **options)
    assert not check or done.returncode == 0, f"{command} ended with {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def program(name):
    if name in ("prometheus", "promtool"):
        return _cached("prometheus", _fetch_prometheus) / "usr" / "bin" / name
    package = _CONDA_PACKAGES[name]
    return _cached(package.replace("=", "-"), lambda folder: _fetch_from_conda(package, folder)) / "env" / "bin" / name


def strimzi_definitions():
    """The files of Strimzi's CustomResourceDefinitions, made by its own generator."""
    return sorted(_cached(f"strimzi-{_STRIMZI}", _generate_strimzi).glob("*.yaml"))


def _cached(name, fetch):
    folder = CACHE / platform.machine() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fetch(folder)
            (folder / "complete").touch()
    return folder


def _installer(name):
    path = shutil.which(name)
    assert path, f"The deployment tests fetch their tools with {name}, which is not on PATH"
    return path


def _fetch_from_conda(package, folder):
    with FileLock(CACHE / "conda.lock"):
        run(_installer("micromamba"), "create", "--yes", "--quiet", "-p", folder / "env", "-c", "conda-forge", package)


def _fetch_prometheus(folder):
    """conda-forge's build has no promtool. Private package lists need no root, and leave the system's alone."""
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = [_installer("apt-get"), "-o", f"Dir::State::Lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}"]
    # One source that is out of reach fails the update, though Debian's own lists have come.
    run(*apt, "update", check=False)
    run(*apt, "download", "prometheus", cwd=folder)
    # Later Debian releases package it apart.
    run(*apt, "download", "promtool", cwd=folder, check=False)
    for package in folder.glob("*.deb"):
        run("dpkg", "--extract", package, folder)
    shutil.rmtree(folder / "lists")


def _generate_strimzi(folder):
    dependencies = "".join(
        f"<dependency><groupId>io.strimzi</groupId><artifactId>{name}</artifactId><version>{_STRIMZI}</version>"
        "</dependency>"
        for name in ("api", "crd-generator")
    )
    (folder / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>tests</groupId><artifactId>crds</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
    run(_installer("mvn"), "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars", cwd=folder)
    run(
        *(_installer("java"), "-cp", "jars/*", "io.strimzi.crdgenerator.CrdGenerator", "--yaml"),
        *("--target-kube", "1.30+", "--crd-api-version", "v1", "--api-versions", "v1", "--storage-version", "v1"),
        "io.strimzi.api.kafka.model.topic.KafkaTopic=./topic.yaml",
        "io.strimzi.api.kafka.model.user.KafkaUser=./user.yaml",
        cwd=folder,
    )
