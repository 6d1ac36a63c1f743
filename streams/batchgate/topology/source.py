"""The `[source]` and `[outcomes]` tables: what is read and what is written."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from batchgate.records.status import Status
from batchgate.topology.units import LocalPath, Size

type Format = Literal["json", "avro"]
type RegistrySettings = dict[str, str | int | float | bool]
type Scalar = str | int | float | bool

RECORD_KEY = "record:key"


class FieldSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each is a dotted path into the value, `header:NAME`, `record:key` or `text:CONSTANT`."""

    id: str | None = None
    """Where the id is. By default, the record's position, as `PARTITION-OFFSET`."""
    tenant: str = RECORD_KEY
    """Where the tenant is."""
    version: str | None = None
    """Where the version is."""
    class_: str | None = field(default=None, name="class")
    """Where the class is."""
    weight: str | None = None
    """Where the weight is."""
    priority: str | None = None
    """Where the priority is."""
    deadline: str | None = None
    """Where the deadline is."""
    expires: str | None = None
    """Where the time of expiry is."""
    scope: str | None = None
    """Where the scope is."""
    depends_on: str | None = None
    """Where the prerequisite's id, or a list of them, is."""
    order_key: str | None = None
    """Where the order key is."""
    unit: str | None = None
    """Where the unit's name is."""
    unit_size: str | None = None
    """Where the unit's size is."""
    ref: str | None = None
    """Where the reference to a stored payload is. That payload then stands in for the event."""
    size: str | None = None
    """Where the stored payload's size is."""


class Rule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename={"class_": "class"}):
    """Applies to a record that meets all of its conditions. The first rule that applies decides."""

    field: str | None = None
    """What the conditions on a value look at, written as in `[source.fields]`."""
    equals: Scalar | tuple[Scalar, ...] | None = None
    """The field is this value, or one of these."""
    differs: Scalar | tuple[Scalar, ...] | None = None
    """The field is missing, or none of these values."""
    at_least: float | None = None
    """The field is a number, this one or greater."""
    below: float | None = None
    """The field is a smaller number."""
    exists: bool | None = None
    """The field is there and not null, or the opposite."""
    min_bytes: Size | None = None
    """The record's value is this large or larger."""
    below_bytes: Size | None = None
    """The record's value is smaller. `"1B"` picks tombstones."""
    filter: bool = False
    """The record is no item: it ends as `filtered`, with no call."""
    class_: str | None = None
    """The class that the item gets."""


class SourceSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    topic: str | None = None
    """A topic that exists already, in place of `NAME.items`. Workers never write to it."""
    format: Format = "json"
    """How items are encoded."""
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 8
    """How many partitions `batchgate topics` creates."""
    start: str | None = None
    """Where the first run begins in an existing topic: `earliest`, `latest` or a time."""
    on_gap: Literal["continue", "stop"] = "continue"
    """What a worker does when retention has deleted records that have no outcome. Either way it reports them."""
    fields: FieldSettings | None = None
    """Makes each value an event of your own shape, and says where its id, tenant and the rest are."""
    rules: tuple[Rule, ...] = ()
    """Filter records out, or give them a class."""
    partitioned_by_tenant: bool = False
    """Promises that each tenant's records share a partition, though the key is something else."""
    time_unit: Literal["s", "ms", "us", "ns"] = "ms"
    """The unit of mapped times that are numbers."""
    time_zone: str | None = None
    """The zone of mapped times that state none, such as `UTC` or `Europe/Paris`."""
    chained: bool | None = None
    """The topic holds another topology's outcomes. By default, true if it is named `*.outcomes` and has no `fields`."""
    statuses: tuple[Status, ...] = ("succeeded",)
    """Which of a chained topic's outcomes become items."""
    schemas: tuple[LocalPath, ...] = ()
    """Files with the Avro schemas that producers write with. Events are read as the first one."""
    bare: bool = False
    """Avro values have no framing, and all follow the one schema in `schemas`."""
    registry: RegistrySettings | None = None
    """Settings of confluent-kafka's Schema Registry client: `url`, and credentials if it needs any."""

    @property
    def is_chained(self) -> bool:
        if self.chained is None:
            return self.fields is None and (self.topic or "").endswith(".outcomes")
        return self.chained

    @property
    def holds_items(self) -> bool:
        """The values have batchgate's own shape."""
        return self.fields is None and not self.is_chained

    @property
    def keyed_by_tenant(self) -> bool:
        return self.fields is None or self.fields.tenant == RECORD_KEY


class OutcomeSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Format | None = None
    """How outcomes are encoded. By default, as the items are."""
    carry: tuple[str, ...] = ()
    """Fields of the item to copy into its outcome, or parts of its payload, as in `payload.customer.id`."""
    registry: RegistrySettings | bool = True
    """The Schema Registry that frames outcomes. By default the source's, if it has one. `false` for none."""

    def registry_given(self, source: SourceSettings) -> RegistrySettings | None:
        if isinstance(self.registry, bool):
            return source.registry if self.registry else None
        return self.registry
