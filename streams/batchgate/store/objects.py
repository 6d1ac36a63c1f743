"""Reads and writes a tenant's objects."""

import hashlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

lazy from obstore.exceptions import BaseError, PermissionDeniedError, PreconditionError, UnauthenticatedError

from batchgate.errors import BatchgateError
from batchgate.store.backends import backend_for, first_line
from batchgate.store.problems import BadReference, StoreUnavailable
from batchgate.store.references import object_key, tenant_folder
from batchgate.topology.schema import StoreSettings, Topology

_BLOCK_BYTES = 4 * 2**20
"""The client's timeout covers a whole reply, so each read is a short range."""


class StoredPayload(NamedTuple):
    """An item's `ref` and `size`."""

    ref: str
    size: int


class Pinned(NamedTuple):
    """One state of an object. Reading it fails once the object is another."""

    key: str
    size: int
    etag: str


class Store:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, settings: StoreSettings) -> None:
        self.segment_bytes: int = settings.segment
        self._backend = backend_for(settings)

    def put_payload(self, tenant: str, payload: Buffer) -> StoredPayload:
        """Stores JSON text, which the destination gets whole, as if it had been in the record."""
        text = bytes(payload)
        if len(text) > self.segment_bytes:
            raise json_too_large(len(text), self.segment_bytes)
        return self._put_once(tenant, f"{hashlib.sha256(text).hexdigest()}.json", text, len(text))

    def put_file(self, tenant: str, path: str | Path) -> StoredPayload:
        """Stores a file of any size. The end of its name decides how it is cut into segments."""
        path = Path(path)
        try:
            with path.open("rb") as file:
                digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        except OSError as problem:
            raise BatchgateError(f"{path} cannot be read: {problem.strerror}") from None
        suffix = path.suffix.lower() if path.suffix[1:].isalnum() else ""
        if suffix == ".json" and size > self.segment_bytes:
            raise json_too_large(size, self.segment_bytes)
        return self._put_once(tenant, digest + suffix, path, size)

    def put(self, tenant: str, name: str, content: bytes | Path) -> str:
        """Writes `name` in the tenant's folder, and returns its reference."""
        key = object_key(self._backend.root, tenant, f"{tenant_folder(tenant)}/{name}")
        with self._outages():
            self._backend.before_write(key)
            self._backend.client().put(key, content, max_concurrency=4)
            self._backend.after_write(key)
        return key

    def get(self, tenant: str, ref: str) -> bytes:
        """A whole object, such as a stored result."""
        return b"".join(self.blocks(self.pin(tenant, ref)))

    def pin(self, tenant: str, ref: str) -> Pinned:
        key = object_key(self._backend.root, tenant, ref)
        with self._reading(key):
            found = self._backend.client().head(key)
        if not found["e_tag"]:
            raise StoreUnavailable("The store gives no ETags, so a changed object would go unnoticed.", "operator")
        return Pinned(key, found["size"], found["e_tag"])

    def blocks(self, pinned: Pinned, start: int = 0) -> Iterator[bytes]:
        step = min(_BLOCK_BYTES, self.segment_bytes)
        for offset in range(start, pinned.size, step):
            span = (offset, min(offset + step, pinned.size))
            with self._reading(pinned.key):
                reply = self._backend.client().get(pinned.key, options={"range": span, "if_match": pinned.etag})
                # Some compatible stores ignore If-Match.
                if reply.meta["e_tag"] != pinned.etag:
                    raise changed(pinned.key)
                block = bytes(reply.bytes())
            yield block

    def _put_once(self, tenant: str, name: str, content: bytes | Path, size: int) -> StoredPayload:
        """Named by content, so a repeat is a duplicate. Writing it again would look like a change to its reader."""
        with self._outages():
            self._backend.before_write(ref := f"{tenant_folder(tenant)}/payloads/{name}")
        try:
            present = self.pin(tenant, ref).size == size
        except BadReference:
            present = False
        return StoredPayload(ref if present else self.put(tenant, f"payloads/{name}", content), size)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        with self._outages():
            try:
                self._backend.before_read(key)
                yield
                # A link may have been put in the file's place between the first check and the read.
                self._backend.before_read(key)
            except PreconditionError:
                raise changed(key) from None
            except FileNotFoundError:
                self._backend.verify(key)
                raise BadReference("ref_missing", f"The store has no object {key!r}.") from None

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except (PermissionDeniedError, UnauthenticatedError, PermissionError, FileNotFoundError) as problem:
            raise StoreUnavailable(
                f"The store {self._backend.root} refused: {first_line(problem)}", "operator"
            ) from None
        except (BaseError, OSError) as problem:
            raise StoreUnavailable(f"The store {self._backend.root} failed: {first_line(problem)}") from None


def changed(key: str) -> BadReference:
    return BadReference("ref_changed", f"The object {key!r} changed while it was being read.")


def json_too_large(size: int, limit: int) -> BadReference:
    return BadReference(
        "too_large",
        f"A JSON payload cannot be cut, and this one has {size:,} bytes where a segment holds {limit:,}. "
        "Raise `[store] segment`, or store it as a CSV or JSON Lines file.",
    )


def open_store(topology: Topology) -> Store | None:
    """Does no I/O."""
    return None if topology.store is None else Store(topology.store)
