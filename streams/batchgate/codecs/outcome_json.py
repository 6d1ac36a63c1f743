"""The outcomes of a run in JSON, with all that its items share encoded once."""

from collections.abc import Iterable
from itertools import repeat

from msgspec import json, to_builtins

from batchgate.codecs.item_json import require_utf8
from batchgate.core.runs import Run
from batchgate.records.outcome import Outcome

_encode = json.Encoder().encode


def run_outcomes_json(frame: bytes, shared: Outcome, run: Run, results: Iterable[object]) -> list[bytes]:
    """Each is `shared` with its item's id, result and offset. Raises anything if some result is not JSON."""
    members = to_builtins(shared)
    del members["id"], members["result"]
    members["source"] = members.pop("source")
    up_to_offset = b"," + _encode(members).removeprefix(b"{").removesuffix(b"%d}}" % shared.source.offset)
    texts = list(map(_encode, results))
    require_utf8(texts)
    offsets = _encode(run.offsets.tolist())[1:-1].split(b",")
    head = (repeat(frame + b'{"id":'), map(_encode, run.ids), repeat(b',"result":'), texts)
    return list(map(b"".join, zip(*head, repeat(up_to_offset), offsets, repeat(b"}}"))))
