"""Publishes a file's items: all or none of a file, and from a pipe as they come."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

from confluent_kafka import Message
from msgspec import Raw, Struct, structs

from batchgate.client import Client, DeliveryFailed, InvalidItem
from batchgate.client.encoding import ItemEncoder
from batchgate.codecs.items import ItemDecoder
from batchgate.errors import BatchgateError, TopologyError
from batchgate.files.rows import BadLine, Format, Line, format_of, json_lines, read_lines
from batchgate.operate.deployment import Progress
from batchgate.operate.item_files import Addressed, CsvOptions, csv_events, csv_items, json_items, tenant_named
from batchgate.topology.names import Names
from batchgate.topology.schema import Topology

type Record = tuple[int, str, bytes]
"""A line's number, the tenant, and the value."""
type Headers = list[tuple[str, str | bytes | None]]

_STEP = 2000
_STEP_BYTES = 4 * 2**20
_SPOOL_IN_MEMORY = 32 * 2**20


class SendOptions(Struct, frozen=True, kw_only=True):
    tenant: str | None = None
    """For lines that name none."""
    format: Format | None = None
    encoding: str = "utf-8-sig"
    csv: CsvOptions = CsvOptions()
    headers: Headers = []
    dry_run: bool = False


class Sent(Struct):
    topic: str
    dry_run: bool
    items: int = 0
    ignored: set[str] = set()
    """Fields or columns that were not sent."""


def send(topology: Topology, stream: BinaryIO, name: str, options: SendOptions, progress: Progress) -> Sent:
    report = Sent(Names.of(topology).items, options.dry_run)
    records = _records(topology, read_lines(stream, options.encoding), name, options, report.ignored)
    if options.dry_run:
        for step in _steps(records):
            report.items += len(step)
            progress("Checking", len(step))
        return report
    with Client(topology) as client, SpooledTemporaryFile(_SPOOL_IN_MEMORY) as spool:
        if stream.seekable():
            records = _checked_first(records, spool, progress)  # type: ignore[arg-type]
        _publish(client, records, options.headers, report, progress)
    return report


def send_by_reference(topology: Topology, path: Path, id_: str, tenant: str, options: SendOptions) -> Sent:
    if not options.dry_run:
        with Client(topology) as client:
            client.send_file(tenant, id_, path, options.headers)
    return Sent(Names.of(topology).items, options.dry_run, items=1)


def _publish(client: Client, records: Iterator[Record], headers: Headers, report: Sent, progress: Progress) -> None:
    publish, last_line = client.publish_record, 0
    try:
        try:
            for line, tenant, value in records:
                publish(tenant.encode(), value, headers)
                last_line = line
                report.items += 1
                if not report.items % _STEP:
                    progress("Sending", _STEP)
        finally:
            client.flush()
    except DeliveryFailed as problem:
        raise BatchgateError(
            f"{problem}. Others up to line {last_line} may have been sent. "
            "If you send them again, those that are still remembered end as duplicates."
        ) from None
    except (BatchgateError, KeyboardInterrupt) as problem:
        sent = (
            f"Items sent before that: {report.items:,}, up to line {last_line}." if last_line else "Nothing was sent."
        )
        raise BatchgateError(f"{str(problem) or 'Interrupted.'} {sent}") from None


def _steps(records: Iterator[Record]) -> Iterator[list[Record]]:
    while True:
        step, size = [], 0
        for record in itertools.islice(records, _STEP):
            step.append(record)
            size += len(record[2])
            if size > _STEP_BYTES:
                break
        if not step:
            return
        yield step


def _checked_first(records: Iterator[Record], spool: BinaryIO, progress: Progress) -> Iterator[Record]:
    """Yields nothing until every line has passed. What is then sent is what was checked, even if the file changes."""
    steps = 0
    try:
        for step in _steps(records):
            pickle.dump(step, spool)
            steps += 1
            progress("Checking", len(step))
        spool.seek(0)
    except OSError as problem:
        raise BatchgateError(
            f"The file cannot be read and copied to the temporary folder: {problem.strerror}. A pipe needs no copy."
        ) from None
    for _ in range(steps):
        yield from pickle.load(spool)


def _records(
    topology: Topology, lines: Iterator[Line], name: str, options: SendOptions, ignored: set[str]
) -> Iterator[Record]:
    format, lines = (options.format, lines) if options.format else format_of(name, lines)
    if topology.source.holds_items:
        items = csv_items(lines, options.csv, ignored) if format == "csv" else json_items(lines, ignored)
        yield from _item_records(topology, items, options)
    else:
        yield from _event_records(
            topology, csv_events(lines, options.csv) if format == "csv" else json_lines(lines), options
        )


def check_sendable(topology: Topology) -> None:
    source = topology.source
    if source.is_chained:
        raise TopologyError("The source holds another topology's outcomes. Send the items to that topology.")
    if source.bare or (source.fields and source.format != "json"):
        raise TopologyError("The source holds Avro of your own schema, which only your own producer can write.")


def _no_tenant(line: int) -> BadLine:
    return BadLine(line, "it names no tenant. Add a `tenant` field or column, or pass --tenant")


def _item_records(topology: Topology, items: Iterable[Addressed], options: SendOptions) -> Iterator[Record]:
    encoder = ItemEncoder(topology)
    for line, named, item in items:
        tenant = named or options.tenant
        if tenant is None:
            raise _no_tenant(line)
        if options.dry_run and topology.store and encoder.must_store(item):
            item = structs.replace(item, payload=Raw(b"null"))
        try:
            yield line, tenant, encoder.encode(tenant, item)
        except InvalidItem as problem:
            raise BadLine(line, problem) from None


def _event_records(topology: Topology, events: Iterable[Line], options: SendOptions) -> Iterator[Record]:
    """Each is sent as it is, once it has been read as a worker will read it."""
    decoder, topic = ItemDecoder(topology), Names.of(topology).items
    headers = [(name, value.encode() if isinstance(value, str) else value) for name, value in options.headers]
    message: Callable[..., Message] = Message
    for line, text in events:
        key = options.tenant or ""
        if topology.source.keyed_by_tenant and not (key := tenant_named(line, text) or key):
            raise _no_tenant(line)
        value = text.encode()
        record = message(topic=topic, partition=0, offset=0, key=key.encode(), value=value, headers=headers or None)
        (entry,) = decoder.decode([record], "source")
        if entry.error:
            raise BadLine(line, entry.error.message)
        yield line, entry.tenant or key, value
