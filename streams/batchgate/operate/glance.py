"""Reads the few fields of an outcome that matching and counting need, and skips its result."""

from collections.abc import Iterable

from msgspec import Struct, field, json

from batchgate.codecs import BadRecord
from batchgate.codecs.outcomes import OutcomeDecoder
from batchgate.operate.deployment import Message
from batchgate.records.outcome import Outcome, Source
from batchgate.topology.schema import Topology


class Glance(Struct, gc=False):
    tenant: str
    id: str | None
    version: int | None
    status: str
    source: Source
    weight: float
    cost: float
    generation: int
    redrive: int
    class_: str = field(name="class")


_decode_glance = json.Decoder(Glance).decode


class OutcomeReader:
    def __init__(self, topology: Topology) -> None:
        self._decoder = OutcomeDecoder(topology)

    def whole(self, record: Message) -> Outcome | None:
        """None for a record that is no outcome."""
        try:
            return self._decoder.decode(record)
        except BadRecord:
            return None

    def glance(self, records: Iterable[Message]) -> list[Glance | Outcome | None]:
        try:
            return [_decode_glance(record.value()) for record in records]
        except ValueError, TypeError, RecursionError:
            return [self.whole(record) for record in records]
