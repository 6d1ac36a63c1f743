"""Finds the servers and the browser that tests need, and installs those that are missing."""

import os
import shutil
import subprocess

from filelock import FileLock

from batchgate.dev.runtime import cache_folder


def debian_program(find, *packages):
    """`find` returns the program's path, or None."""
    with FileLock(cache_folder() / "apt.lock"):
        if not find():
            assert os.geteuid() == 0 and shutil.which("apt-get"), f"Install {' and '.join(packages)} to run this test"
            apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=240"]
            environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run([*apt, "update"], env=environment, check=False)
            subprocess.run([*apt, "install", "-y", "--no-install-recommends", *packages], env=environment, check=True)
    return find()


def conda_program(program, package):
    if found := shutil.which(program):
        return found
    prefix = cache_folder() / package
    with FileLock(cache_folder() / f"{package}.lock"):
        if not (prefix / "bin" / program).exists():
            assert shutil.which("micromamba"), f"Install {package}, or micromamba, to run this test"
            subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", package], check=True)
    return prefix / "bin" / program
