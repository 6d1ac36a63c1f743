"""Settings as they may be shown: plain values, with every secret hidden."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, json

from batchgate.topology.convert import table_of
from batchgate.topology.units import Duration, Rate, Size
from batchgate.topology.variables import Variables

HIDDEN = "(hidden)"

_SECRET_KEY = re.compile(
    r"passw|passphrase|secret|credential|user\.info|jaas|dsn|proxy|\.pem$|oauthbearer\.(config|extensions)"
    r"|(^|[._-])(token|headers|form)$|[._-]keys?$|key_id$",
    re.IGNORECASE,
)
_NOT_SECRET = {"order_key", "per_output_token"}
_URL_SECRETS = re.compile(r"(?<=://)\S*(?=@)|(?<=\?)\S+|(?<=password=).*", re.IGNORECASE)


def shown(value: Any, variables: Variables, *, secret: bool = False) -> Any:
    """Turns settings into dictionaries and lists. Durations, sizes and rates keep their types."""
    if isinstance(value, Struct):
        value = table_of(value)
    if isinstance(value, Mapping):
        return {key: shown(part, variables, secret=secret or _is_secret(key)) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [shown(part, variables, secret=secret) for part in value]
    if secret and value is not None and not isinstance(value, bool | Duration | Size):
        return HIDDEN
    if isinstance(value, str):
        text = variables.hide(str(value))
        return _URL_SECRETS.sub(HIDDEN, text) if "://" in text or "password=" in text else text
    return value


def as_toml(value: Any) -> str:
    """A value in the form that a topology writes it."""
    return json.format(json.encode(_with_units(value)), indent=0).decode()


def as_numbers(value: Any) -> Any:
    """An `enc_hook` for msgspec: seconds and bytes."""
    if isinstance(value, Rate):
        return vars(value)
    return float(value) if isinstance(value, Duration) else int(value)


def _is_secret(key: str) -> bool:
    return key not in _NOT_SECRET and bool(_SECRET_KEY.search(key))


def _with_units(value: Any) -> Any:
    if isinstance(value, Struct):
        value = table_of(value)
    if isinstance(value, Mapping):
        return {key: _with_units(part) for key, part in value.items() if part is not None}
    if isinstance(value, list | tuple):
        return [_with_units(part) for part in value]
    if isinstance(value, Duration | Size | Rate):
        return value.text
    return int(value) if isinstance(value, float) and value.is_integer() else value
