"""Makes a `Struct` as quick to change as an object with slots."""

from msgspec import Struct


def quickly_set[T: type[Struct]](kind: T) -> T:
    """The interpreter specialises only the standard setter, which is then three times as fast as msgspec's.

    msgspec's also starts the garbage collector's tracking of an instance that comes to hold a container. So the class
    must have `gc=False`, or instances that are tracked from the start.
    """
    kind.__setattr__, kind.__delattr__ = object.__setattr__, object.__delattr__  # type: ignore[method-assign]
    return kind
