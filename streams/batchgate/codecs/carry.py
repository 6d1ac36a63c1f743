"""Copies the fields that `[outcomes] carry` names from an item to its outcome."""

from typing import Any

from msgspec import UNSET, Raw, ValidationError, json

from batchgate.records.item import Item
from batchgate.records.outcome import CARRIABLE, Outcome
from batchgate.topology.locators import parse_path

type Tree = dict[str, Tree | None]
"""The wanted members of an object. None stands for all of one."""

_decode_container = json.Decoder(dict[str, Raw] | list[Raw]).decode


class Carry:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._fields = [name for name in names if name in CARRIABLE and name != "payload"]
        wanted: Tree = {}
        # Longest first, so that a path replaces those within it.
        for path in sorted((parse_path(name, "[outcomes] carry") for name in names), key=len, reverse=True):
            branch: Any = wanted
            for step in path[:-1]:
                branch = branch.setdefault(step, {})
            branch[path[-1]] = None
        self._wants_payload = "payload" in wanted
        self._tree = wanted.get("payload")

    def apply(self, item: Item, outcome: Outcome) -> None:
        for name in self._fields:
            setattr(outcome, name, getattr(item, name))
        if self._wants_payload:
            outcome.payload = _pruned(item.payload, self._tree) if item.payload else UNSET


def _pruned(value: Raw, wanted: Tree | None) -> Any:
    """Keeps the payload's shape, and each kept value's exact text. A list's members are keyed by their index."""
    if wanted is None:
        return value
    try:
        container = _decode_container(value)
    except ValidationError:
        return UNSET
    members = container if isinstance(container, dict) else {str(at): member for at, member in enumerate(container)}
    kept = {name: _pruned(members[name], inner) for name, inner in wanted.items() if name in members}
    return {name: member for name, member in kept.items() if member is not UNSET} or UNSET
