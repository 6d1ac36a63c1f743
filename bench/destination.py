"""An HTTP destination with a known capacity, in a process of its own: `python -m bench.destination PORT`."""

import asyncio
import random
import sys
import time
from collections import deque

from aiohttp import web
from msgspec import Raw, Struct, json

_VECTOR = Raw(json.encode([random.Random(n).gauss(0, 0.05) for n in range(384)]))


class Shape(Struct):
    slots: int = 16
    queue: int = 100_000
    """Calls that may wait for a slot. Any more get 429."""
    fixed: float = 0.05
    per_item: float = 0.0005
    per_weight: float = 0.0
    per_item_squared: float = 0.0
    cliff: int = 100_000
    """In a call with more items, each takes five times as long."""
    slow_share: float = 0.0
    """Of the calls, which take 20 times as long."""

    def seconds(self, items):
        return self.fixed + self.per_item * items * (5 if items > self.cliff else 1) + self.per_item_squared * items**2


class _Item(Struct):
    id: str
    payload: Raw


class _Request(Struct):
    items: list[_Item]


def _reply(value):
    return web.Response(body=json.encode(value), content_type="application/json")


class Destination:
    def __init__(self):
        self.shape = Shape()
        self.calls = []
        """When each began and ended, its items, and its status."""
        self._busy = 0
        self._waiting = deque()
        self._random = random.Random(1)

    async def batch(self, request):
        items, shape = json.decode(await request.read(), type=_Request).items, self.shape
        if self._busy >= shape.slots and len(self._waiting) >= shape.queue:
            self.calls.append((time.time(), time.time(), len(items), 429))
            return web.Response(status=429)
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        await turn
        seconds = shape.seconds(len(items))
        if shape.per_weight:
            seconds += shape.per_weight * sum(json.decode(item.payload)["tokens"] for item in items)
        began_at = time.time()
        await asyncio.sleep(seconds * (20 if self._random.random() < shape.slow_share else 1))
        self._busy -= 1
        self._admit()
        self.calls.append((began_at, time.time(), len(items), 200))
        results = [{"id": item.id, "status": "succeeded"} for item in items]
        return _reply({"results": results})

    async def embeddings(self, request):
        """This and `chat` answer at once, whatever the shape."""
        texts = json.decode(await request.read())["input"]
        return _reply({"data": [{"embedding": _VECTOR}] * len(texts)})

    async def chat(self, request):
        items = json.decode(json.decode(await request.read())["messages"][-1]["content"])
        message = {"content": json.encode(dict.fromkeys(items, True)).decode()}
        return _reply({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def reshape(self, request):
        self.shape = json.decode(await request.read(), type=Shape)
        self._admit()
        return _reply(self.calls)

    def _admit(self):
        while self._waiting and self._busy < self.shape.slots:
            self._busy += 1
            self._waiting.popleft().set_result(None)


if __name__ == "__main__":
    destination, app = Destination(), web.Application(client_max_size=2**24)
    app.add_routes([web.post("/batch", destination.batch), web.post("/shape", destination.reshape)])
    app.add_routes([web.post("/v1/embeddings", destination.embeddings)])
    app.add_routes([web.post("/v1/chat/completions", destination.chat)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, backlog=1024)
