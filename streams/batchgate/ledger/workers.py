"""What the workers last said about their partitions: who waits, and what is paused."""

from collections import Counter
from contextlib import suppress
from typing import Any

from batchgate.errors import BatchgateError
from batchgate.records.state import HeldTenant, PartitionStatus, decode_state, state_key
from batchgate.records.status import Lane

STALE_SECONDS = 30
MAX_LISTED = 100

_LANES: tuple[Lane, ...] = ("light", "heavy")
_STATUS_KEYS = {state_key(lane, PartitionStatus).encode(): lane for lane in _LANES}
_HELD_PREFIX = state_key("light", HeldTenant, "").encode()


class Workers:
    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._statuses: dict[tuple[Lane, int], PartitionStatus] = {}
        self._held: dict[tuple[int, bytes], str] = {}

    def note(self, partition: int, key: bytes, value: bytes | None) -> None:
        # A status that cannot be read leaves the last one to go stale, which the page shows.
        with suppress(BatchgateError):
            if key in _STATUS_KEYS and value:
                self._statuses[_STATUS_KEYS[key], partition] = decode_state(PartitionStatus, value)
            elif key.startswith(_HELD_PREFIX) and value:
                self._held[partition, key] = decode_state(HeldTenant, value).tenant
            else:
                self._held.pop((partition, key), None)

    def report(self, now: float) -> dict[str, Any]:
        statuses = self._statuses.copy()
        fresh = {place: status for place, status in statuses.items() if now - status.at <= STALE_SECONDS}
        pauses: dict[tuple[Lane, str], dict[str, Any]] = {}
        for (lane, partition), status in sorted(fresh.items(), key=lambda each: each[0]):
            for reason in status.paused:
                pause = pauses.setdefault((lane, reason), {"lane": lane, "reason": reason, "partitions": []})
                pause["partitions"].append(partition)
                pause["detail"] = pause.get("detail") or status.detail
        # A diverted item is unfinished in both lanes, so only the light lane is counted.
        light = [status for (lane, _), status in statuses.items() if lane == "light"]
        waiting = sum((Counter(status.waiting_by_tenant) for status in light), Counter[str]())
        return {
            "workers": sorted({status.worker for status in fresh.values()}),
            "partitions": self._partitions,
            "unattended": [number for number in range(self._partitions) if ("light", number) not in fresh],
            "last_heard": max((status.at for status in statuses.values()), default=None),
            "paused": list(pauses.values()),
            "unfinished": sum(status.unfinished for status in light),
            "parked": sum(status.parked for status in light),
            "diverted": sum(status.diverted for status in light),
            "waiting": [{"tenant": tenant, "items": items} for tenant, items in waiting.most_common(MAX_LISTED)],
            "held": sorted(set(self._held.copy().values()))[:MAX_LISTED],
        }
