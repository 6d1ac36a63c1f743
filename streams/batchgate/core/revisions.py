"""Tells a new revision of an id from a repeat of an old one."""

from batchgate.core.entry import Entry
from batchgate.core.hashing import version_key
from batchgate.core.known import NOT_SUCCEEDED
from batchgate.core.partition import Partition
from batchgate.records.status import Error, Status, error

type Verdict = tuple[Status, Error]


def _duplicate(state: str) -> Verdict:
    return "duplicate", error("duplicate", f"The same revision {state}.")


SUCCEEDED_BEFORE = _duplicate("has succeeded")
_UNDER_WAY = _duplicate("is under way")
_UNCERTAIN = _duplicate("is uncertain")


def judge_repeat(partition: Partition, entry: Entry) -> Verdict | None:
    """Why the entry needs no call, if it does not."""
    key, version = entry.key, entry.item.version
    blocked = partition.blocked.rows.get(key)
    if blocked is not None and blocked.offset == entry.offset:
        # An operator has asked for this very item to go again.
        partition.blocked.delete(key)
        blocked = None
    if version is None:
        live, remembered = partition.latest.get(key), partition.known.get(key)
    else:
        live, remembered = (
            partition.versions.get(version_key(key, version)),
            partition.known.get(version_key(key, version)),
        )
    if live is None and remembered is None and blocked is None:
        return None
    if live is not None:
        digest, verdict = live.digest, _UNDER_WAY
    elif blocked is not None and blocked.version == version and (remembered is None or blocked.digest == entry.digest):
        digest, verdict = blocked.digest, _UNCERTAIN
    elif remembered is not None:
        digest, verdict = remembered & ~NOT_SUCCEEDED, SUCCEEDED_BEFORE
        if digest == entry.digest and remembered & NOT_SUCCEEDED:
            return None
    else:
        return None
    if digest == entry.digest:
        return verdict
    if version is not None:
        return "rejected", error("version_conflict", f"Version {version} of this id is known with a different payload.")
    return None
