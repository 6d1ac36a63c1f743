"""Checks on `[source]` and `[outcomes]` that concern several keys at once."""

import difflib
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import to_builtins

from batchgate.errors import TopologyError
from batchgate.records.outcome import ALWAYS_CARRIED, CARRIABLE
from batchgate.topology.locators import parse_locator, parse_path
from batchgate.topology.names import Names
from batchgate.topology.schema import DEFAULT_CLASS, Topology
from batchgate.topology.source import RECORD_KEY, FieldSettings, Rule, SourceSettings
lazy from batchgate.codecs.avro import load_schema


def check_source(topology: Topology) -> None:
    source = topology.source
    classes = {DEFAULT_CLASS, *topology.classes}
    if source.fields is not None:
        _check_fields(source.fields)
    for number, rule in enumerate(source.rules, 1):
        _check_rule(rule, f"[[source.rules]] number {number}", classes)
    _check_encoding(topology)
    _check_chain(topology)
    _check_carry(topology.outcomes.carry)
    if tenants_may_straddle_partitions(source):
        _refuse_what_needs_one_partition(topology)
    if source.time_zone is not None:
        try:
            ZoneInfo(source.time_zone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise TopologyError(
                f"[source] time_zone: `{source.time_zone}` is not a zone such as `UTC` or `Europe/Paris`."
            ) from None


def source_warnings(topology: Topology) -> list[str]:
    if not tenants_may_straddle_partitions(topology.source):
        return []
    return [
        "The source is not partitioned by tenant. So a duplicate is recognised, and an uncertain id is blocked, "
        "only within its partition; batches form per partition and may be smaller; priorities and a tenant's "
        "share, concurrency and backlog count per worker; and `hold` and `explain` must reach every partition."
    ]


def tenants_may_straddle_partitions(source: SourceSettings) -> bool:
    return not (source.keyed_by_tenant or source.partitioned_by_tenant)


def _check_fields(fields: FieldSettings) -> None:
    for name, text in to_builtins(fields).items():
        if text is not None:
            parse_locator(text, f"[source.fields] {name}")
    if (fields.unit is None) != (fields.unit_size is None):
        raise TopologyError("[source.fields]: `unit` and `unit_size` go together.")
    if fields.id is None and (fields.depends_on or fields.version):
        raise TopologyError("[source.fields]: `depends_on` and `version` refer to ids, so `id` must be mapped too.")


def _check_rule(rule: Rule, where: str, classes: set[str]) -> None:
    tests_a_value = any(
        test is not None for test in (rule.equals, rule.differs, rule.at_least, rule.below, rule.exists)
    )
    if tests_a_value != (rule.field is not None):
        raise TopologyError(f"{where}: `field` goes with `equals`, `differs`, `at_least`, `below` or `exists`.")
    if rule.field is not None:
        parse_locator(rule.field, where)
    if rule.filter == (rule.class_ is not None):
        raise TopologyError(f"{where}: give either `filter = true` or a `class`.")
    if rule.class_ is not None and rule.class_ not in classes:
        raise TopologyError(f"{where}: there is no [classes.{rule.class_}]. There are: {', '.join(sorted(classes))}.")


def _check_encoding(topology: Topology) -> None:
    source = topology.source
    if source.format != "avro" and (source.schemas or source.bare):
        raise TopologyError('[source]: `schemas` and `bare` need `format = "avro"`.')
    if source.bare and (len(source.schemas) != 1 or source.registry is not None):
        raise TopologyError("[source]: with `bare`, give exactly one file in `schemas`, and no registry.")
    if source.format == "avro" and source.fields and not (source.schemas or source.registry or source.is_chained):
        raise TopologyError("[source]: Avro events of your own need `schemas` or a [source.registry].")
    for table, registry in (("source", source.registry), ("outcomes", topology.outcomes.registry)):
        if isinstance(registry, dict) and "url" not in registry:
            raise TopologyError(f"[{table}.registry]: `url` is missing.")
    for path in source.schemas:
        load_schema(path)


def _check_chain(topology: Topology) -> None:
    source = topology.source
    if source.chained and source.topic is None:
        raise TopologyError("[source]: `chained` needs the other topology's outcomes in `topic`.")
    if source.topic == Names.of(topology).outcomes:
        raise TopologyError("[source] topic: a topology cannot read its own outcomes.")
    if source.statuses != SourceSettings().statuses and not source.is_chained:
        raise TopologyError("[source]: `statuses` needs `chained = true`.")


def _check_carry(carry: tuple[str, ...]) -> None:
    known = (*CARRIABLE, *ALWAYS_CARRIED)
    for name in carry:
        if name.startswith("payload."):
            parse_path(name, "[outcomes] carry")
        elif name not in known:
            nearest = difflib.get_close_matches(name, known, n=1) or [f"payload.{name}"]
            raise TopologyError(f"[outcomes] carry: an item has no field `{name}`. Did you mean `{nearest[0]}`?")


def _refuse_what_needs_one_partition(topology: Topology) -> None:
    fields = topology.source.fields or FieldSettings()
    # Records with equal keys do share a partition, so whatever the key itself names is safe.
    needs = {
        "[source.fields] order_key": fields.order_key not in (None, RECORD_KEY),
        "[source.fields] unit": fields.unit not in (None, RECORD_KEY),
        "[source.fields] depends_on": fields.depends_on is not None,
        "[source.fields] version": fields.version is not None and fields.id != RECORD_KEY,
        "[readiness] supersede": topology.readiness.supersede and fields.id != RECORD_KEY,
    }
    if relied_on := [name for name, needed in needs.items() if needed]:
        raise TopologyError(
            f"{', '.join(relied_on)}: related records must share a partition, but the tenant is `{fields.tenant}` "
            f"and not the record's key. If each tenant's records do share one, set [source] partitioned_by_tenant = "
            f"true. If the key is the order key, unit or id, map that to `{RECORD_KEY}`."
        )
