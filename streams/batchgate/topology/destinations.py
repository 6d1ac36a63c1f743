"""The `[destination]` table. Each kind adds its own keys to the ones that all share."""

from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from batchgate.errors import TopologyError
from batchgate.topology.convert import nearest
from batchgate.topology.units import Duration

ENTRY_POINT_GROUP = "batchgate.destinations"


class DestinationSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kind: str
    """Which destination this is."""
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 16
    """The most calls at once in the light lane, for each worker."""
    timeout: Duration = Duration(60)
    """How long one call may take."""
    idempotent: bool = False
    """The destination absorbs a repeated item, so repeating is safe."""
    atomic: bool = False
    """A call that the destination refuses has applied none of its items."""
    account: Literal["shared", "tenant"] = "shared"
    """With `tenant`, throttling and refused credentials hold only the tenant that met them."""


class PythonSettings(DestinationSettings, frozen=True, kw_only=True):
    handler: str
    """The function to call, as `module:function`."""
    confirm: str | None = None
    """A function that says what became of an attempt whose result was lost, as `module:function`."""
    max_overdue: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    """How many calls may go on running past their timeout without holding a slot. By default, `concurrency`."""


class Kind(NamedTuple):
    """Both are named and not imported, so that reading a topology loads no client library."""

    settings: str
    destination: str


KINDS = {
    "http": Kind("batchgate.topology.http:HttpSettings", "batchgate.destinations.http:HttpDestination"),
    "python": Kind(f"{__name__}:PythonSettings", "batchgate.destinations.python:PythonDestination"),
    "embeddings": Kind(
        "batchgate.topology.openai:EmbeddingsSettings", "batchgate.destinations.openai.embeddings:EmbeddingsDestination"
    ),
    "chat": Kind("batchgate.topology.openai:ChatSettings", "batchgate.destinations.openai.chat:ChatDestination"),
    "postgres": Kind(
        "batchgate.topology.postgres:PostgresSettings", "batchgate.destinations.postgres:PostgresDestination"
    ),
}


def settings_type(kind: str) -> type[DestinationSettings]:
    found = resolve_name(KINDS[kind].settings) if kind in KINDS else getattr(load_plugin(kind), "settings_type", None)
    if not (isinstance(found, type) and issubclass(found, DestinationSettings)):
        raise TopologyError(
            f"Destination kind `{kind}` must name a subclass of DestinationSettings in `settings_type`."
        )
    return found


def load_plugin(kind: str) -> Any:
    """The destination class that another distribution has registered under this name."""
    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in plugins.names:
        known = sorted(KINDS.keys() | plugins.names)
        raise TopologyError(
            f"Unknown destination kind `{kind}`. Did you mean `{nearest(kind, known)}`? Kinds: {', '.join(known)}."
        )
    try:
        return plugins[kind].load()
    except Exception as problem:
        raise TopologyError(f"Destination kind `{kind}` failed to load {plugins[kind].value}: {problem!r}") from None
