"""Which object a reference names. Tenants and references are both text that a producer chose."""

import hashlib
import re
from urllib.parse import quote

from batchgate.store.problems import BadReference

MAX_INLINE_BYTES = 900_000
"""A payload or result above this is stored. It leaves room for the rest of a record under Kafka's default limit."""

_MAX_FOLDER_LENGTH = 200
_MAX_KEY_BYTES = 900
"""S3 allows 1,024 bytes, the store's own prefix included."""
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]|#\d+\Z")
"""The folder store keeps names that end in `#` and a number for its unfinished uploads."""


def tenant_folder(tenant: str) -> str:
    """One path segment that no other tenant has: the name, percent-encoded."""
    if not tenant:
        raise BadReference("ref_forbidden", "A stored payload needs a tenant.")
    name = tenant.encode(errors="surrogatepass")
    folder = re.sub(r"\A\.", "%2E", quote(name, safe="")).replace("~", "%7E")
    if len(folder) > _MAX_FOLDER_LENGTH:
        return f"{folder[:100]}~{hashlib.sha256(name).hexdigest()}"
    return folder


def object_key(root: str, tenant: str, ref: str) -> str:
    """A reference is a path from the store's root, or the same with the root's own address in front."""
    key = ref.removeprefix(f"{root}/")
    folder = tenant_folder(tenant)
    first, *rest = key.split("/")
    if first != folder or not rest:
        raise BadReference("ref_forbidden", f"The ref {ref!r} is not in its tenant's folder of the store, {folder}/.")
    if {"", ".", ".."} & set(rest) or _UNSAFE.search(key):
        raise BadReference("ref_forbidden", f"The ref {ref!r} is not a plain path to a file.")
    if len(key.encode()) > _MAX_KEY_BYTES:
        raise BadReference("ref_forbidden", f"The ref is longer than {_MAX_KEY_BYTES} bytes.")
    return key
