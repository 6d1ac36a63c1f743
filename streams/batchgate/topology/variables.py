"""`${VAR}` in a topology's values."""

import os
import re
from collections.abc import Mapping
from typing import Any

from batchgate.errors import TopologyError
from batchgate.topology.convert import TOP_LEVEL, within

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\})?", re.ASCII)
_SHORTEST_HIDDEN = 4


class Variables:
    """Remembers what it has read, because any of it may be a secret."""

    def __init__(self) -> None:
        self._read: dict[str, str] = {}
        self._unset: dict[str, str] = {}

    def expand(self, document: Mapping[str, Any]) -> dict[str, Any]:
        expanded = {key: self._expand(value, TOP_LEVEL, key) for key, value in document.items()}
        if self._unset:
            places = ", ".join(f"{name} (in {place})" for name, place in self._unset.items())
            raise TopologyError(f"not set in the environment: {places}")
        return expanded

    def hide(self, text: str) -> str:
        """Puts `${VAR}` back in place of each value that came from the environment."""
        if text in self._read:
            return self._read[text]
        hidden = sorted((value for value in self._read if len(value) >= _SHORTEST_HIDDEN), key=len, reverse=True)
        return re.sub("|".join(map(re.escape, hidden)), lambda value: self._read[value[0]], text) if hidden else text

    def _expand(self, value: Any, where: str, key: str) -> Any:
        if isinstance(value, Mapping):
            return {name: self._expand(part, within(where, key), name) for name, part in value.items()}
        if isinstance(value, list):
            return [self._expand(part, where, key) for part in value]
        if isinstance(value, str) and "${" in value:
            return _REFERENCE.sub(lambda reference: self._look_up(reference, f"{where} {key}"), value)
        return value

    def _look_up(self, reference: re.Match[str], place: str) -> str:
        name, default = reference["name"], reference["default"]
        if reference[0] == "$${":
            return "${"
        if name is None:
            raise TopologyError(
                f"{place}: write a variable as ${{NAME}} or ${{NAME:-default}}, and a plain ${{ as $${{"
            )
        value = os.environ.get(name)
        if value:
            # Messages quote values, which escapes some characters.
            self._read[value] = self._read[repr(value)[1:-1]] = f"${{{name}}}"
        elif value is None and default is None:
            self._unset.setdefault(name, place)
        return value or default or ""
