"""Loopback ports for servers that start a little later."""

import random
import socket

from filelock import FileLock, Timeout

from batchgate.dev.runtime import cache_folder
from batchgate.errors import BatchgateError

# Below the range from which the kernel picks: it could give such a port to someone else before the server binds it.
_PORTS = range(21_000, 25_000)
_claims: list[FileLock] = []


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A port that no other caller, in any process, is given while this process lives."""
    folder = cache_folder() / "ports"
    folder.mkdir(exist_ok=True)
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        claim = FileLock(folder / str(port), thread_local=False)
        try:
            claim.acquire(blocking=False)
        except Timeout:
            continue
        if is_free(port):
            _claims.append(claim)
            return port
        claim.release()
    raise BatchgateError(f"No port from {_PORTS.start} to {_PORTS.stop - 1} is free")
