"""Outcomes in JSON, with the fields that a batch's items share encoded once."""

from typing import Any

from msgspec import Raw, Struct, json, structs, to_builtins

from batchgate.records.outcome import Outcome, Source
from batchgate.records.speed import quickly_set


@quickly_set
class Abridged(Struct, gc=False):
    """Encodes to the same JSON object as an `Outcome`, in half the time."""

    id: str | None
    version: int | None
    tenant: Raw
    """The tenant's JSON, followed by all the members that are not fields here. msgspec copies it as it is."""
    result: Any
    weight: float
    cost: float
    source: Source

    @classmethod
    def of(cls, outcome: Outcome) -> Abridged:
        """Its `source` is the outcome's own object."""
        members = to_builtins(structs.replace(outcome, result=None))
        for name in _OWN_FIELDS:
            del members[name]
        shared = json.encode(members).removeprefix(b'{"tenant":').removesuffix(b"}")
        return cls(None, None, Raw(shared), None, 0.0, 0.0, outcome.source)

    def completed_by(self, outcome: Outcome) -> Outcome:
        return structs.replace(outcome, **{name: getattr(self, name) for name in _OWN_FIELDS})


_OWN_FIELDS = tuple(name for name in Abridged.__struct_fields__ if name != "tenant")
