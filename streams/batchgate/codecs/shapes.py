"""How a record's value becomes an item."""

from batchgate.codecs.item_json import identity_of, read_item
from batchgate.codecs.problems import BadRecord
from batchgate.core.entry import Entry
from batchgate.records.item import MAX_NAME_LENGTH
from batchgate.topology.schema import Topology


def tenant_of_key(key: bytes | None) -> str:
    if not key:
        raise BadRecord("invalid", "The record has no key. The key is the tenant.")
    try:
        tenant = key.decode()
    except UnicodeDecodeError:
        raise BadRecord("invalid", "The record's key is not UTF-8. The key is the tenant.") from None
    if len(tenant) > MAX_NAME_LENGTH:
        raise BadRecord("invalid", f"The record's key, which is the tenant, is over {MAX_NAME_LENGTH} characters.")
    return tenant


class Items:
    def fill(self, entry: Entry) -> None:
        value = entry.record.value() or b""
        try:
            entry.item = read_item(value)
        except BadRecord:
            entry.item = identity_of(value)
            raise
        finally:
            entry.tenant = tenant_of_key(entry.record.key())


def shape_of(topology: Topology) -> Items:
    return Items()
