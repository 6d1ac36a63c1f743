"""Stands between the worker and any destination, so that payloads and results can travel by reference."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from msgspec import Raw, Struct, json
from msgspec.structs import asdict, replace

from batchgate.core.entry import Entry
from batchgate.core.replies import Answered, Continue, Failed, Reply, Retry, Succeeded, Unavailable, Unknown
from batchgate.core.runs import Run
from batchgate.core.traits import Appraisal
from batchgate.core.work import Batch
from batchgate.destinations.large_results import may_hold_large_result, result_name, store_large_results
from batchgate.destinations.protocol import Answer, Destination, GiveUp, Threaded
from batchgate.destinations.segments.cutting import Segment, read_segment
from batchgate.destinations.segments.progress import Progress, SegmentBatch
from batchgate.records.item import Item
from batchgate.store import BadReference, Store, StoreUnavailable, tenant_folder
from batchgate.store.objects import changed

ROWS_REFUSED = "rows_refused"
"""A `Failed` with this code says that the rest of the segment was applied, so the file goes on."""

_MAX_KEPT_RESULT_BYTES = 2000
"""Of a file's results so far. They are written again with every checkpoint."""
_MAX_REFUSAL_LENGTH = 600

type Call = Callable[[Batch], Awaitable[Reply]]


class _Reading(Struct):
    progress: Progress
    segment: Segment


def _has_references(batch: Batch) -> bool:
    return type(batch.entries) is not Run and any(entry.item.ref is not None for entry in batch.entries)


class StoredPayloads(Threaded):
    def __init__(self, inner: Destination, store: Store | None) -> None:
        self.inner = inner
        self._store = store
        appraise = inner.traits.appraise
        self.traits = inner.traits
        if appraise is not None:

            def appraise_inline(item: Item) -> Appraisal:
                return appraise(item) if item.ref is None else Appraisal(len(item.ref))

            self.traits = dataclasses.replace(inner.traits, appraise=appraise_inline)

    def start(self, batch: Batch, answer: Answer) -> GiveUp | None:
        if self._store is None and isinstance(self.inner, Threaded) and not _has_references(batch):
            return self.inner.start(batch, answer)
        return None

    async def send(self, batch: Batch) -> Reply:
        return await self._call(batch, self.inner.send)

    async def confirm(self, batch: Batch) -> Reply:
        return await self._call(batch, self.inner.confirm)

    async def check_health(self) -> Reply:
        return await self.inner.check_health()

    async def close(self) -> None:
        await self.inner.close()

    async def _call(self, batch: Batch, call: Call) -> Reply:
        if _has_references(batch):
            reply = await self._call_with_segments(batch, call)
        else:
            reply = await call(batch)
        if self._store and isinstance(reply, Answered) and may_hold_large_result(reply):
            return await asyncio.to_thread(store_large_results, self._store, batch, reply)
        return reply

    async def _call_with_segments(self, batch: Batch, call: Call) -> Reply:
        try:
            readings = await asyncio.to_thread(self._read, batch)
        except StoreUnavailable as problem:
            return Unavailable(str(problem), problem.cause)
        except BadReference as problem:
            # A confirmation asks about a call that may have landed, so it must not end as a plain failure.
            verdict = Unknown(str(problem)) if batch.purpose == "confirm" else Failed(str(problem), problem.code)
            return Answered(dict.fromkeys(batch.ids, verdict))

        files = {id_: reading for id_, reading in readings.items() if reading.segment.label.format != "json"}
        loaded = SegmentBatch(
            **asdict(replace(batch, entries=[_with_payload(entry, readings) for entry in batch.entries])),
            labels={id_: reading.segment.label for id_, reading in files.items()},
            etags={id_: reading.progress.etag for id_, reading in files.items()},
        )
        reply = self._refusal(loaded) or await call(loaded)
        if not isinstance(reply, Answered):
            applied = "".join(reading.progress.applied() for reading in files.values())
            return reply if isinstance(reply, Unavailable) else replace(reply, message=applied + reply.message)

        verdicts = dict(reply.verdicts)
        for entry in batch.entries:
            if reading := files.get(entry.item.id):
                said = verdicts.get(entry.item.id, Unknown())
                if isinstance(said, Succeeded) and reply.weight is None and len(batch.entries) == 1:
                    reply = replace(reply, weight=said.weight)
                verdicts[entry.item.id] = await asyncio.to_thread(self._advance, batch, entry, reading, said)
        return replace(reply, verdicts=verdicts)

    def _read(self, batch: Batch) -> dict[str, _Reading]:
        readings: dict[str, _Reading] = {}
        for entry in batch.entries:
            if entry.item.ref is None:
                continue
            if self._store is None:
                raise BadReference("no_store", "The item has a `ref`, and the topology has no [store] to read it from.")
            readings[entry.item.id] = reading = _next_segment(self._store, batch.tenant, entry.item.ref, entry)
            held = sum(len(each.segment.payload) for each in readings.values())
            if len(batch.entries) > 1 and (not reading.segment.label.last or held > self._store.segment_bytes):
                raise BadReference(
                    "too_large", "A unit travels in one call, so its files must fit one segment together."
                )
        return readings

    def _refusal(self, batch: SegmentBatch) -> Answered | None:
        """The core could not appraise a payload that it never saw."""
        appraise = self.inner.traits.appraise
        for entry in batch.entries:
            if appraise and (problem := appraise(entry.item).problem):
                return Answered(dict.fromkeys(batch.ids, Failed(problem.message, problem.code)))
        return None

    def _advance(self, batch: Batch, entry: Entry, reading: _Reading, verdict: object) -> object:
        """Turns the verdict on a segment into the verdict on its file."""
        progress = reading.progress
        if isinstance(verdict, Failed) and verdict.code == ROWS_REFUSED:
            first = progress.first_refusal or verdict.message[:_MAX_REFUSAL_LENGTH]
            progress, verdict = replace(progress, refusals=progress.refusals + 1, first_refusal=first), None
        elif isinstance(verdict, Failed | Retry | Unknown):
            refusal = f" Before that: {progress.first_refusal}" if progress.refusals else ""
            return replace(verdict, message=progress.applied() + verdict.message + refusal)

        folder = f"results/{result_name(batch, entry)}"
        result = json.encode(verdict.result if isinstance(verdict, Succeeded) else verdict)
        progress = replace(self._keep_result(batch.tenant, folder, progress, result), cursor=reading.segment.following)
        if not reading.segment.label.last:
            return Continue(progress.encode())
        if progress.refusals:
            others = f"{progress.refusals} of {progress.cursor.segments} segment(s) had rows refused"
            return Failed(f"{others}, and every other row was applied. {progress.first_refusal}", ROWS_REFUSED)
        summary: dict[str, object] = {"segments": progress.cursor.segments, "rows": progress.cursor.rows}
        if progress.results is not None:
            return summary | {"results": [Raw(each) for each in progress.results]}
        return summary | {
            "results_ref": f"{tenant_folder(batch.tenant)}/{folder}",
            "results_lost": progress.results_lost,
        }

    def _keep_result(self, tenant: str, folder: str, progress: Progress, result: bytes) -> Progress:
        assert self._store is not None
        results = (*(progress.results or ()), result)
        if progress.results is not None and sum(map(len, results)) <= _MAX_KEPT_RESULT_BYTES:
            return replace(progress, results=results)
        lost = progress.results_lost
        for index, each in enumerate(results, progress.cursor.segments + 1 - len(results)):
            # The segment has taken effect, so a store that fails now must not cause it to be sent again.
            try:
                self._store.put(tenant, f"{folder}/{index}.json", each)
            except StoreUnavailable, BadReference:
                lost += progress.cursor.segments + 1 - index
                break
        return replace(progress, results=None, results_lost=lost)


def _next_segment(store: Store, tenant: str, ref: str, entry: Entry) -> _Reading:
    progress = Progress.decode(entry.segment) if entry.segment else None
    try:
        pinned = store.pin(tenant, ref)
        if progress and (progress.etag, progress.size) != (pinned.etag, pinned.size):
            raise changed(pinned.key)
        if entry.item.size not in (None, pinned.size):
            sizes = f"has {pinned.size:,} bytes, and the item says {entry.item.size:,}"
            raise BadReference("ref_changed", f"The object {pinned.key!r} {sizes}.")
        progress = progress or Progress(pinned.etag, pinned.size)
        return _Reading(progress, read_segment(store, pinned, progress.cursor))
    except BadReference as problem:
        raise BadReference(problem.code, (progress.applied() if progress else "") + str(problem)) from None


def _with_payload(entry: Entry, readings: dict[str, _Reading]) -> Entry:
    reading = readings.get(entry.item.id)
    if reading is None:
        return entry
    return replace(entry, item=replace(entry.item, payload=reading.segment.payload, ref=None, size=None))
