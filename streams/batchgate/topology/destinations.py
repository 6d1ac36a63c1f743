"""The `[destination]` table. Each kind adds its own keys to the ones that all share."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from batchgate.topology.units import Duration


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


class HttpSettings(DestinationSettings, frozen=True, kw_only=True):
    url: str
    """Where batches are posted."""


class PythonSettings(DestinationSettings, frozen=True, kw_only=True):
    handler: str
    """The function to call, as `module:function`."""


def settings_type(kind: str) -> type[DestinationSettings]:
    return {"http": HttpSettings, "python": PythonSettings}[kind]
