"""Turns settled entries into outcome records, and those records into outcomes."""

from typing import Any

from msgspec import json

from batchgate.codecs.headers import Headers, trace_headers
from batchgate.codecs.problems import blaming_the_record
from batchgate.core.work import Settled
from batchgate.records.outcome import Outcome, Source
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology


class OutcomeEncoder:
    def __init__(self, topology: Topology) -> None:
        self._topic = Names.of(topology).items

    def prepare(self) -> None:
        pass

    def encode(self, settled: Settled) -> list[tuple[bytes, Headers | None]]:
        s = settled
        return [
            (
                json.encode(
                    Outcome(
                        s.tenant,
                        e.item.id or None,
                        e.item.version,
                        e.status,
                        e.result,
                        e.error,
                        e.attempts,
                        s.lane,
                        s.batch_id,
                        e.deadline_met,
                        Source(self._topic, s.partition, e.offset),
                        s.class_name,
                        e.weight,
                        e.cost,
                        s.generation,
                        e.redrive,
                        e.in_doubt,
                        s.ended_at,
                    )
                ),
                trace_headers(e.record.headers() or ()),
            )
            for e in s.entries
        ]


class OutcomeDecoder:
    def __init__(self, topology: Topology) -> None:
        pass

    def decode(self, message: Any) -> Outcome:
        with blaming_the_record():
            return json.decode(message.value() or b"", type=Outcome)
