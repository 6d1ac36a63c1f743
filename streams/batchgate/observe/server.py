"""Serves /metrics, /healthz and /readyz from threads of its own, for one lane or both."""

import socket
from collections.abc import Iterable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Protocol

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, ProcessCollector, generate_latest

from batchgate.errors import BatchgateError


class Observed(Protocol):
    def is_alive(self) -> bool:
        """Its loop has turned lately. Trouble with the broker or the destination is no reason to restart it."""

    def is_ready(self) -> bool: ...
    def collect(self) -> list[Metric]: ...


class _Merged:
    def __init__(self, lanes: Sequence[Observed]) -> None:
        self._lanes = lanes

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for lane in self._lanes:
            for family in lane.collect():
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        return families.values()


def serve(address: tuple[str, int], lanes: Sequence[Observed]) -> None:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Merged(lanes))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(200, generate_latest(registry))
                case "/healthz":
                    self._answer(*(200, b"ok\n") if all(lane.is_alive() for lane in lanes) else (503, b"stuck\n"))
                case "/readyz":
                    self._answer(*(200, b"ok\n") if all(lane.is_ready() for lane in lanes) else (503, b"not ready\n"))
                case _:
                    self._answer(404, b"Try /metrics, /healthz or /readyz.\n")

        def _answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    try:
        server = Server(address, Handler)
    except OSError as problem:
        raise BatchgateError(f"Cannot listen on {address[0]}:{address[1]}: {problem}. Change --http.") from None
    Thread(target=server.serve_forever, name="http", daemon=True).start()
