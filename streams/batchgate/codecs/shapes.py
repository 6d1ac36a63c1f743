"""Fills in an entry from its record, which holds an item, an event of the user's own, or another topology's outcome."""

from msgspec import Raw, structs

from batchgate.codecs.chain import read_upstream
from batchgate.codecs.events import Event
from batchgate.codecs.fields import FieldMap
from batchgate.codecs.framing import values_in
from batchgate.codecs.item_json import checked_json, identity_of, read_item
from batchgate.codecs.problems import JSON_PROBLEMS, BadRecord, bad_json
from batchgate.codecs.rules import Rules
from batchgate.core.entry import Entry
from batchgate.records.item import MAX_NAME_LENGTH
from batchgate.topology.schema import Topology


def tenant_of_key(key: bytes | None) -> str:
    if not key:
        raise BadRecord(
            "invalid", "The record has no key. The key is the tenant, unless `[source.fields] tenant` names another."
        )
    try:
        tenant = key.decode()
    except UnicodeDecodeError:
        raise BadRecord("invalid", "The record's key is not UTF-8. The key is the tenant.") from None
    if len(tenant) > MAX_NAME_LENGTH:
        raise BadRecord("invalid", f"The record's key, which is the tenant, is over {MAX_NAME_LENGTH} characters.")
    return tenant


class Shaper:
    def __init__(self, topology: Topology) -> None:
        source = topology.source
        self._read, quick_items = values_in(
            source.format, source.registry, source.schemas, bare=source.bare, resolve=source.fields is not None
        )
        self.quick_items = quick_items if source.holds_items and not (source.rules or source.bare) else None
        """None where the topology asks for more than a plain item."""
        self._rules = Rules(source.rules) if source.rules else None
        self._fields = FieldMap(source)
        self._keyed_by_tenant = source.keyed_by_tenant
        self._statuses = source.statuses
        self._classes = topology.classes
        self._fill_item = self._item if source.holds_items else self._outcome if source.is_chained else self._event

    def fill(self, entry: Entry) -> None:
        """Sets all that can be read, also when it then raises `BadRecord`."""
        event = Event(entry.record, self._read)
        rule = problem = None
        try:
            entry.tenant = tenant_of_key(entry.record.key()) if self._keyed_by_tenant else self._fields.tenant(event)
        except BadRecord as no_tenant:
            problem = no_tenant
        try:
            rule = self._rules.first_for(event) if self._rules else None
        except BadRecord as undecided:
            problem = problem or undecided
        entry.filtered = bool(rule and rule.filter)
        try:
            self._fill_item(entry, event)
        except BadRecord as no_item:
            problem = problem or no_item
        # An event that is no item need not have an item's fields.
        if problem and not entry.filtered:
            raise problem
        if rule and rule.class_:
            entry.item = structs.replace(entry.item, class_=rule.class_)

    def _item(self, entry: Entry, event: Event) -> None:
        text = event.text()
        try:
            entry.item = read_item(text)
        except BadRecord:
            entry.item = identity_of(text)
            raise
        self._count_copy(entry, text)

    def _event(self, entry: Entry, event: Event) -> None:
        self._fields.fill(entry, event, {"id": _position(entry)}, _whole_value)
        if entry.item.ref is None:
            self._count_copy(entry, event.text())

    def _outcome(self, entry: Entry, event: Event) -> None:
        upstream = read_upstream(event)
        if upstream.status not in self._statuses:
            entry.filtered = True
        fields = {"id": _position(entry)} | upstream.item_fields()
        if upstream.class_ in self._classes:
            fields["class"] = upstream.class_
        self._fields.fill(entry, event, fields, upstream.item_payload)
        entry.footprint += len(entry.item.payload)

    @staticmethod
    def _count_copy(entry: Entry, text: bytes) -> None:
        if text is not entry.record.value():
            entry.footprint += len(text)


def _position(entry: Entry) -> str:
    """Copies keep the partition's number and the source's offset, so this is the same in every topic."""
    return f"{entry.record.partition()}-{entry.offset}"


def _whole_value(event: Event) -> Raw:
    try:
        return checked_json(event.text())
    except JSON_PROBLEMS as problem:
        raise bad_json(problem) from None
