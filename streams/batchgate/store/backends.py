"""What differs between a folder and a bucket."""

import errno
import os
import stat
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import unquote, urlsplit

lazy from obstore.exceptions import BaseError
lazy from obstore.store import LocalStore, S3Store

from batchgate.errors import TopologyError
from batchgate.store.problems import BadReference, StoreUnavailable
from batchgate.topology.schema import StoreSettings

if TYPE_CHECKING:
    from obstore.store import RetryConfig

_NO_SUCH_FILE = {errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP}
_CLIENT_OPTIONS = {
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "root_certificate",
    "timeout",
}
_RETRIES: RetryConfig = {"max_retries": 4, "retry_timeout": timedelta(seconds=30)}
"""Few, because the worker has its own way to wait out an outage."""


class Backend(Protocol):
    root: str

    def client(self) -> LocalStore | S3Store: ...

    def before_read(self, key: str) -> None: ...

    def before_write(self, key: str) -> None: ...

    def after_write(self, key: str) -> None: ...

    def verify(self, key: str) -> None:
        """Raises if the store itself is gone, which must not be taken for one missing object."""


class Folder:
    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser().absolute()
        self.root = str(self._path)

    def client(self) -> LocalStore:
        return LocalStore(self._path)

    def before_read(self, key: str) -> None:
        path = self._inside_tenant_folder(key)
        try:
            mode = path.stat().st_mode
        except PermissionError:
            mode = 0
        except OSError as problem:
            raise (FileNotFoundError(key) if problem.errno in _NO_SUCH_FILE else problem) from None
        # Opening a named pipe would block for ever.
        if not stat.S_ISREG(mode) or not os.access(path, os.R_OK):
            self.verify(key)
            raise BadReference("ref_forbidden", f"The ref {key!r} is not a regular file that the worker may read.")

    def before_write(self, key: str) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        self._inside_tenant_folder(key)

    def after_write(self, key: str) -> None:
        """The record that names the object is durable, so the object must survive a power cut too."""
        for part in (Path(key), *Path(key).parents):
            descriptor = os.open(self._path / part, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def verify(self, key: str) -> None:
        if not self._path.is_dir() or not os.access(self._path, os.X_OK):
            raise StoreUnavailable(f"The store's folder {self.root} is missing or closed to this user.", "operator")

    def _inside_tenant_folder(self, key: str) -> Path:
        path = (self._path / key).resolve()
        if not path.is_relative_to(self._path.resolve() / key.partition("/")[0]):
            raise BadReference("ref_forbidden", f"The ref {key!r} leads out of its tenant's folder through a link.")
        return path


class Bucket:
    def __init__(self, url: str, options: dict[str, str | bool]) -> None:
        self.root = url.rstrip("/")
        config: Any = {key: value for key, value in options.items() if key not in _CLIENT_OPTIONS}
        client: Any = {key: value for key, value in options.items() if key in _CLIENT_OPTIONS}
        if str(options.get("endpoint")).startswith("http://"):
            client.setdefault("allow_http", True)
        try:
            self._client = S3Store.from_url(self.root, config=config, client_options=client, retry_config=_RETRIES)
        except (BaseError, ValueError, TypeError) as problem:
            raise TopologyError(f"[store]: {first_line(problem)}") from None

    def client(self) -> S3Store:
        return self._client

    def before_read(self, key: str) -> None:
        """A bucket has no links."""

    def before_write(self, key: str) -> None:
        """A bucket has no folders to make."""

    def after_write(self, key: str) -> None:
        """An acknowledged upload is durable."""

    def verify(self, key: str) -> None:
        self._client.list_with_delimiter(key)


def first_line(problem: Exception) -> str:
    """The library follows its message with a dump of its internals."""
    return str(problem).partition("\n")[0]


def backend_for(settings: StoreSettings) -> Backend:
    scheme = settings.url.partition("://")[0] if "://" in settings.url else None
    if scheme == "s3":
        return Bucket(settings.url, settings.options)
    if scheme not in (None, "file") or not settings.url:
        raise TopologyError("[store]: `url` must be a folder, or s3://BUCKET/PREFIX")
    if settings.options:
        raise TopologyError("[store]: `options` are for an s3:// store. A folder takes none")
    return Folder(unquote(urlsplit(settings.url).path) if scheme else settings.url)
