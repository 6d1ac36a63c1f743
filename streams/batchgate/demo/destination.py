"""A sample HTTP destination, whose calls take longer the more weight they carry."""

import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from msgspec import json

_SECONDS_PER_CALL = 0.02
_SECONDS_PER_WEIGHT = 0.001


class SampleDestination(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.slowdown = 1.0
        """Of the light lane's endpoint."""
        self.received: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: Any) -> None:
        """A worker that is killed in mid-call leaves a broken connection, which is no news."""

    def answer(self, path: str, batch: dict[str, Any]) -> dict[str, Any]:
        items = batch["items"]
        with self._lock:
            self.received.update((batch["tenant"], item["id"]) for item in items)
        usual = _SECONDS_PER_CALL + _SECONDS_PER_WEIGHT * sum(item["payload"]["pages"] for item in items)
        time.sleep(usual * (self.slowdown if path == "/light" else 1))
        return {"results": [_result(item) for item in items]}


def _result(item: dict[str, Any]) -> dict[str, Any]:
    if not item["payload"]["text"]:
        return {"id": item["id"], "status": "failed", "error": "the document is empty"}
    return {"id": item["id"], "status": "succeeded", "result": {"characters": len(item["payload"]["text"])}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SampleDestination

    def do_POST(self) -> None:
        batch = json.decode(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.encode(self.server.answer(self.path, batch))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
