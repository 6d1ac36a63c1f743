"""A real S3-compatible server, SeaweedFS, on loopback."""

import contextlib
import json
import uuid

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from batchgate.dev.process import Child
from tests.support.programs import conda_program
from tests.support.waiting import free_port, wait_until

BUCKET = "payloads"
_SERVICES = ("master", "volume", "filer", "s3")


class S3Server:
    def __init__(self, folder):
        ports = {f"{service}.{kind}": free_port() for service in _SERVICES for kind in ("port", "port.grpc")}
        # With credentials given, the client never asks a cloud's metadata service for any.
        self.options = {
            "endpoint": f"http://127.0.0.1:{ports['s3.port']}",
            "region": "us-east-1",
            "access_key_id": "tester",
            "secret_access_key": "only-for-tests",
        }
        credentials = [{"accessKey": "tester", "secretKey": "only-for-tests"}]
        identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 50,
            "volume.minFreeSpace": 0,
        }
        command = [conda_program("weed", "seaweedfs"), "server", *(f"-{key}={value}" for key, value in flags.items())]
        self._process = Child(command, folder / "log", cwd=folder)
        self._client = S3Store(
            BUCKET, config=self.options, client_options={"allow_http": True}, retry_config={"max_retries": 0}
        )
        wait_until(self._takes_objects, "the S3 server to start", 180)

    def _takes_objects(self):
        """An administrator's first upload creates the bucket."""
        assert self._process.poll() is None, self._process.output()
        with contextlib.suppress(BaseError, OSError):
            return self._client.put("ready", b"x" * 5000)

    def settings(self):
        """A `[store]` table with a prefix of its own."""
        return {"url": f"s3://{BUCKET}/{uuid.uuid4().hex}", "options": dict(self.options)}

    def close(self):
        self._process.stop(patience=0)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with contextlib.closing(S3Server(tmp_path_factory.mktemp("s3"))) as server:
        yield server
