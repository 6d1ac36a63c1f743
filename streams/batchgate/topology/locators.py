"""How a topology points at a part of a record."""

import re
from typing import Literal, NamedTuple

from batchgate.errors import TopologyError
from batchgate.topology.source import RECORD_KEY

_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")


class Locator(NamedTuple):
    kind: Literal["path", "header", "key", "text"]
    parts: tuple[str, ...]


def parse_path(text: str, where: str) -> tuple[str, ...]:
    parts = tuple(part.replace("\\.", ".").replace("\\:", ":") for part in _UNESCAPED_DOT.split(text))
    if not all(parts) or text.startswith("$.") or re.search(r"\[(\d+|\*)]", text):
        raise TopologyError(f"{where}: `{text}` is not a dotted path, such as `order.number` or `lines.0.sku`.")
    return parts


def parse_locator(text: str, where: str) -> Locator:
    if text == RECORD_KEY:
        return Locator("key", ())
    prefixed = re.fullmatch(r"(\w+):\s*(.*)", text, re.DOTALL)
    if prefixed is None:
        return Locator("path", parse_path(text, where))
    if prefixed[1] in ("header", "text") and prefixed[2]:
        return Locator("header" if prefixed[1] == "header" else "text", (prefixed[2],))
    raise TopologyError(
        f"{where}: `{text}` is none of a dotted path, `header:NAME`, `{RECORD_KEY}` and `text:CONSTANT`. "
        "In a path, write a colon as `\\:`."
    )
