"""Puts results that the broker cannot hold in the store."""

from msgspec import json
from msgspec.structs import replace

from batchgate.core.entry import Entry
from batchgate.core.replies import Answered, Continue, Failed, Retry, Succeeded, Unknown
from batchgate.core.work import Batch
from batchgate.store import MAX_INLINE_BYTES, BadReference, Store, StoreUnavailable

_NOT_RESULTS = (Failed, Retry, Unknown, Continue)


def result_name(batch: Batch, entry: Entry) -> str:
    """Differs for each outcome, so that a redrive or a replay leaves an earlier outcome's result alone."""
    generation = entry.origin.generation if entry.origin else 0
    return f"{batch.idempotency_key(entry)}-{entry.offset}-{generation}-{entry.redrive}"


def may_hold_large_result(reply: Answered) -> bool:
    results = [verdict for verdict in reply.verdicts.values() if type(verdict) not in _NOT_RESULTS]
    return len(json.encode(results)) > MAX_INLINE_BYTES


def store_large_results(store: Store, batch: Batch, reply: Answered) -> Answered:
    """Blocks."""
    verdicts = dict(reply.verdicts)
    for entry in batch.entries:
        verdict = verdicts.get(entry.item.id)
        if isinstance(verdict, _NOT_RESULTS):
            continue
        success = verdict if isinstance(verdict, Succeeded) else Succeeded(verdict)
        text = json.encode(success.result)
        if len(text) > MAX_INLINE_BYTES:
            try:
                ref = store.put(batch.tenant, f"results/{batch.id}-{result_name(batch, entry)}.json", text)
            except StoreUnavailable, BadReference:
                # The item has taken effect. Its outcome holds the result if it can, and says so if it cannot.
                continue
            verdicts[entry.item.id] = replace(success, result={"ref": ref, "size": len(text)})
    return replace(reply, verdicts=verdicts)
