"""Makes an item of an event in the user's own shape."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, ValidationError, convert, to_builtins

from batchgate.codecs.events import Event, finder
from batchgate.codecs.field_values import as_integer, as_name, as_names, as_number, time_reader
from batchgate.codecs.item_json import check_item, salvage
from batchgate.codecs.problems import BadRecord, bad_json
from batchgate.core.entry import Entry
from batchgate.records.item import MAX_NAME_LENGTH, Item
from batchgate.topology.source import FieldSettings, SourceSettings


class FieldMap:
    def __init__(self, source: SourceSettings) -> None:
        as_time = time_reader(source)
        readers: dict[str, Callable[[Any], object]] = {
            "version": as_integer,
            "unit_size": as_integer,
            "size": as_integer,
            "weight": as_number,
            "priority": as_number,
            "deadline": as_time,
            "expires": as_time,
            "depends_on": as_names,
        }
        places: dict[str, str | None] = to_builtins(source.fields or FieldSettings())
        self._tenant_place = places.pop("tenant") or ""
        self._find_tenant = finder(self._tenant_place)
        self._id_place = places["id"]
        self._fields = [
            (name, place, finder(place), readers.get(name, as_name)) for name, place in places.items() if place
        ]

    def tenant(self, event: Event) -> str:
        value = self._find_tenant(event)
        tenant = as_name(value) if value is not None and type(value) not in (dict, list) else ""
        if not 0 < len(tenant) <= MAX_NAME_LENGTH:
            raise BadRecord(
                "invalid",
                f"The tenant, `{self._tenant_place}`, is missing or no name of 1 to {MAX_NAME_LENGTH} characters.",
            )
        return tenant

    def fill(self, entry: Entry, event: Event, fields: dict[str, object], payload: Callable[[Event], Raw]) -> None:
        """`fields` holds what applies where nothing is mapped."""
        problem = None
        if self._id_place:
            fields.pop("id", None)
        for name, place, find, read in self._fields:
            try:
                value = find(event)
                if value is not None and value != "":
                    fields[name] = read(value)
            except ValueError as complaint:
                problem = problem or BadRecord("invalid", f"`{place}`, the item's {name}, {complaint}.")
            except BadRecord as unreadable:
                problem = problem or unreadable
        try:
            if problem:
                raise problem
            if "id" not in fields:
                raise BadRecord("invalid", f"The id, `{self._id_place}`, is missing.")
            item = convert(fields, Item)
            if item.ref is None:
                item.payload = payload(event)
            entry.item = check_item(item)
        except (BadRecord, ValidationError) as failure:
            entry.item = salvage(fields)
            raise failure if isinstance(failure, BadRecord) else bad_json(failure) from None
