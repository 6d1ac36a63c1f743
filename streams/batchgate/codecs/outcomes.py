"""Turns settled entries into outcome records, and those records into outcomes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import UNSET, Raw, ValidationError, json, structs

from batchgate.codecs.carry import Carry
from batchgate.codecs.framing import open_registry, values_in
from batchgate.codecs.headers import headers_of_each, trace_headers
from batchgate.codecs.outcome_json import run_outcomes_json
from batchgate.codecs.problems import JSON_PROBLEMS, bad_json
from batchgate.core.entry import Entry, Record
from batchgate.core.runs import Run
from batchgate.core.work import Encoded, Settled
from batchgate.kafka.clients import MAX_RECORD_BYTES
from batchgate.records.item import NO_PAYLOAD
from batchgate.records.outcome import Outcome, Source
from batchgate.records.status import error
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology
lazy from batchgate.codecs.documents import outcome_schema
lazy from batchgate.codecs.outcome_avro import OUTCOME_SCHEMA, AvroOutcomes

_encode_json = json.Encoder().encode


class OutcomeEncoder:
    def __init__(self, topology: Topology) -> None:
        self._names = Names.of(topology)
        self._format = topology.outcomes.format or topology.source.format
        self._registry = open_registry(topology.outcomes.registry_given(topology.source))
        self._carry = Carry(topology.outcomes.carry) if topology.outcomes.carry else None
        self._frame: bytes | None = None

    def prepare(self) -> None:
        """Registers the schema, if there is a registry. Once this has not raised, `encode` never does."""
        if self._registry and self._frame is None:
            self._frame = self._registry.register(self._names.outcomes, outcome_schema(self._format), self._format)

    def seal(self, settled: Settled) -> None:
        """Encodes the outcomes now, and lets go of the entries.

        Just after their call they are in the processor's cache. By the commit they are not, and then encoding and
        freeing them costs twice as much.
        """
        settled.encoded = self.encode(settled)
        settled.entries, settled.run, settled.results = [], None, ()

    def encode(self, settled: Settled) -> Encoded:
        if settled.encoded is not None:
            return settled.encoded
        self.prepare()
        run = settled.run
        headers = run.headers if run else headers_of_each([entry.record for entry in settled.entries])
        traces = enumerate(trace_headers(own or ()) for own in headers) if any(headers) else ()
        values = self._encode_run(settled, run) if run else self._encode_each(settled, settled.entries)
        return Encoded(values, {index: trace for index, trace in traces if trace})

    def _encode_run(self, settled: Settled, run: Run) -> list[bytes]:
        if self._format == "json" and self._carry is None:
            with suppress(Exception):
                values = run_outcomes_json(self._frame or b"", self._first_outcome(settled), run, settled.results)
                if max(map(len, values)) < MAX_RECORD_BYTES:
                    return values
        entries, each = run.entries(), settled.entries[0]
        for entry, result in zip(entries, settled.results, strict=True):
            entry.result, entry.attempts, entry.cost = result, each.attempts, each.cost
        return self._encode_each(settled, entries)

    def _first_outcome(self, settled: Settled) -> Outcome:
        """Without its id and result."""
        first = settled.entries[0]
        return Outcome(
            tenant=settled.tenant,
            id=None,
            version=first.item.version,
            status=first.status,
            result=None,
            error=first.error,
            attempts=first.attempts,
            lane=settled.lane,
            batch_id=settled.batch_id,
            deadline_met=first.deadline_met,
            source=Source(self._names.items, settled.partition, first.offset),
            class_=settled.class_name,
            weight=first.weight,
            cost=first.cost,
            generation=settled.generation,
            redrive=first.redrive,
            in_doubt=first.in_doubt,
            ended_at=settled.ended_at,
        )

    def _encode_each(self, settled: Settled, entries: list[Entry]) -> list[bytes]:
        # Changing one outcome costs half as much as making one for each entry.
        outcome = self._first_outcome(settled)
        write, carry, source = self._writer(outcome), self._carry, outcome.source
        values: list[bytes] = []
        for entry in entries:
            item = entry.item
            outcome.id, outcome.version, source.offset = item.id or None, item.version, entry.offset
            outcome.status, outcome.result, outcome.error = entry.status, entry.result, entry.error
            outcome.attempts, outcome.weight, outcome.cost = entry.attempts, entry.weight, entry.cost
            outcome.deadline_met, outcome.in_doubt = entry.deadline_met, entry.in_doubt
            outcome.redrive = 0 if entry.origin is None else entry.origin.redrive
            try:
                if carry is not None:
                    carry.apply(item, outcome)
                value = write(outcome)
                if len(value) >= MAX_RECORD_BYTES:
                    raise OverflowError
                if not value.isascii() and write is _encode_json:
                    value.decode()
            except Exception:
                value = _reduced(outcome, write)
            values.append(value)
        return values

    def _writer(self, first: Outcome) -> Callable[[Any], bytes]:
        frame = self._frame
        if self._format == "avro":
            return AvroOutcomes(frame or OUTCOME_SCHEMA.header, first, self._carry is not None).encode
        return _encode_json if frame is None else lambda outcome: frame + _checked_json(outcome)


def _checked_json(value: object) -> bytes:
    text = _encode_json(value)
    text.decode()
    return text


def _reduced(outcome: Outcome, write: Callable[[Outcome], bytes]) -> bytes:
    """The status must reach the topic, so whatever stands in its way is left out, and named."""
    reduced = structs.replace(outcome, result=None, payload=UNSET, omitted="-")
    if outcome.error is not None:
        reduced.error = error(error("", outcome.error.code).message, outcome.error.message)
    room = MAX_RECORD_BYTES - len(write(reduced)) - 1000
    reasons = []
    for name in ("result", "payload"):
        part = getattr(outcome, name)
        if part is None or part is UNSET:
            continue
        try:
            text = _checked_json(part)
        except Exception as problem:
            reasons.append(f"The {name} cannot be written as JSON ({type(problem).__name__}).")
            continue
        if len(text) > room:
            reasons.append(f"The {name} has {len(text):,} bytes, and an outcome holds under {MAX_RECORD_BYTES:,}.")
        else:
            room -= len(text)
            setattr(reduced, name, Raw(text))
    reduced.omitted = " ".join(reasons) or None
    return write(reduced)


class _Unparsed(Outcome, gc=False):
    result: Raw
    payload: Raw = NO_PAYLOAD


_decode_outcome = json.Decoder(Outcome).decode
_decode_unparsed = json.Decoder(_Unparsed).decode


class OutcomeDecoder:
    def __init__(self, topology: Topology) -> None:
        settings = topology.outcomes
        self._read = values_in(settings.format or topology.source.format, settings.registry_given(topology.source)).text

    def decode(self, message: Record | Any) -> Outcome:
        """Raises `BadRecord` for a record that is no outcome, and `RegistryUnavailable`."""
        text = self._read(message)
        try:
            try:
                return _decode_outcome(text)
            except ValidationError, RecursionError:
                # Valid JSON can hold what Python cannot, such as 1e999. It is then handed over as `msgspec.Raw`.
                unparsed = _decode_unparsed(text)
                outcome = Outcome(**structs.asdict(unparsed))
                outcome.payload = unparsed.payload or UNSET
                return outcome
        except JSON_PROBLEMS as problem:
            raise bad_json(problem) from None
