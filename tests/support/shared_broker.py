"""One broker for a whole run. The main pytest process owns it, and starts it when a test first asks."""

import contextlib
import threading
from multiprocessing.connection import Client, Listener

from batchgate.dev.broker import DevBroker


class BrokerOwner:
    def __init__(self):
        self._listener = Listener(("127.0.0.1", 0), backlog=64)
        self._running = contextlib.ExitStack()
        self.address = self._listener.address
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._running.close()

    def _serve(self):
        answer = None
        while True:
            with self._listener.accept() as asker:
                try:
                    answer = answer or self._running.enter_context(DevBroker()).bootstrap
                except Exception as problem:
                    answer = f"!{problem}"
                with contextlib.suppress(OSError):
                    asker.send_bytes(answer.encode())


def ask_for_broker(owner_address):
    with Client(tuple(owner_address)) as owner:
        answer = owner.recv_bytes().decode()
    assert not answer.startswith("!"), answer[1:]
    return answer
