"""Builds the destination that a topology names."""

from pkgutil import resolve_name

from batchgate.destinations.protocol import Destination, Threaded
from batchgate.destinations.stored import StoredPayloads
from batchgate.errors import TopologyError
from batchgate.store import open_store
from batchgate.topology.destinations import KINDS, DestinationSettings, load_plugin
from batchgate.topology.schema import Topology

_EXTRAS = {
    "jmespath": "http",
    "standardwebhooks": "http",
    "jsonschema_rs": "models",
    "tokenizers": "models",
    "asyncpg": "postgres",
}
"""By the name of the module that each brings."""


def build_destination(topology: Topology, settings: DestinationSettings) -> Threaded:
    """Opens no connection. Raises `TopologyError` for whatever can be seen to be wrong before the first call."""
    kind = settings.kind
    try:
        build = resolve_name(KINDS[kind].destination) if kind in KINDS else load_plugin(kind)
        destination = build(settings)
    except ModuleNotFoundError as missing:
        package = str(missing.name).partition(".")[0]
        if package not in _EXTRAS:
            raise
        raise TopologyError(
            f"This {kind} destination needs the package {package}. "
            f'Install it with: pip install "batchgate[{_EXTRAS[package]}]"'
        ) from None
    if not isinstance(destination, Destination):
        raise TopologyError(f"Destination kind `{kind}` must be a subclass of batchgate.plugin.Destination.")
    return StoredPayloads(destination, open_store(topology))
