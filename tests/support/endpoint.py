"""A real HTTP endpoint on loopback that a test scripts, and that records every call and effect.

    with Endpoint() as endpoint:                      # follows the contract, and applies every item
        endpoint.script = lambda call: Answer(429, headers={"Retry-After": "1"}) if call.number < 3 else call.apply()

A script runs in the connection's own thread, so it may block: `endpoint.hold(event)` also returns at teardown.
"""

import json
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    status: int = 200
    body: object = b""
    """Bytes as they are, and anything else as JSON."""
    headers: dict = field(default_factory=dict)
    cut_short: bool = False
    """Close the connection halfway through the body."""


RESET = Answer(0)
"""Resets the connection in place of an answer."""


@dataclass(frozen=True)
class Effect:
    tenant: str
    id: str
    version: int | None
    idempotency_key: str
    sequence: int
    attempt: int
    payload: object
    batch_id: str


@dataclass
class Call:
    endpoint: Endpoint
    number: int
    """Counted from 0."""
    method: str
    path: str
    headers: object
    body: bytes
    client_port: int
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def json(self):
        return json.loads(self.body)

    @property
    def tenant(self):
        return self.json["tenant"]

    @property
    def items(self):
        return self.json["items"]

    @property
    def ids(self):
        return [item["id"] for item in self.items]

    def apply(self, **overrides):
        """Applies the items and answers for them. `overrides` gives, by id, the result of an item not to apply."""
        results = []
        for item in self.items:
            if item["id"] not in overrides:
                self.endpoint.effects.append(Effect(self.tenant, batch_id=self.json["batch_id"], **item))
            verdict = overrides.get(item["id"], {"status": "succeeded", "result": {"echo": item["id"]}})
            results.append({"id": item["id"], **verdict})
        return Answer(200, {"results": results})

    def confirm(self):
        """Answers a question to `confirm_url` from the effects so far."""
        seen = {effect.idempotency_key for effect in list(self.endpoint.effects)}
        results = [
            {"id": item["id"], "status": "succeeded" if item["idempotency_key"] in seen else "not_seen"}
            for item in self.items
        ]
        return Answer(200, {"results": results})


def follow_contract(call):
    if call.method == "GET":
        return Answer(200)
    return call.confirm() if call.path.endswith("/confirm") else call.apply()


class Endpoint:
    def __init__(self, script=follow_contract, *, listening=True, tls=None):
        """With `listening=False` connections are refused until `listen()`. The port is held all the while.

        `tls` is a server's `ssl.SSLContext`.
        """
        self._tls = tls
        self.script = script
        self.calls = []
        self.effects = []
        self.peak_concurrency = 0
        self._open_calls = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failures = []
        self._connections = set()
        self._server = None
        self._reservation = _bound_socket(0)
        self.port = self._reservation.getsockname()[1]
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/batch"
        if listening:
            self.listen()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self.refuse()
        self._reservation.close()
        if self._failures:
            raise self._failures[0]

    def listen(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = _bound_socket(self.port)
        self._server.socket.listen(1024)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        self._server.endpoint = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def refuse(self):
        """Stops listening and drops every connection, as a server that has died does."""
        if self._server:
            self._server.shutdown()
            self._server.socket.close()
            self._server = None
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def hold(self, until=None):
        """Blocks a script until the event is set, or the endpoint closes."""
        while not (until and until.is_set()) and not self._closing.wait(0.005):
            pass

    def applied(self):
        """How often each (tenant, id) has taken effect."""
        return Counter((effect.tenant, effect.id) for effect in list(self.effects))

    def _answer(self, *request):
        with self._lock:
            call = Call(self, len(self.calls), *request)
            self.calls.append(call)
            self._open_calls += 1
            self.peak_concurrency = max(self.peak_concurrency, self._open_calls)
        try:
            return self.script(call)
        except Exception as failure:
            self._failures.append(failure)
            return RESET
        finally:
            with self._lock:
                self._open_calls -= 1


def _bound_socket(port):
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    bound.bind(("127.0.0.1", port))
    return bound


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        connections = self.server.endpoint._connections
        connections.add(self.connection)
        try:
            with suppress(OSError):
                super().handle()
        finally:
            connections.discard(self.connection)

    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        answer = RESET
        if len(body) == length:
            answer = self.server.endpoint._answer(self.command, self.path, self.headers, body, self.client_address[1])
        self.close_connection = answer is RESET or answer.cut_short
        if answer is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        content = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response_only(answer.status)
        for name, value in {"Content-Length": len(content), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if answer.cut_short else content)

    do_GET = do_PUT = do_PATCH = do_POST
