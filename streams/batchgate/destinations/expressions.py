"""JMESPath expressions from a topology."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from msgspec import json

from batchgate.errors import TopologyError


def _exact_number(text: str) -> float | Decimal:
    """JMESPath's functions need floats, but an amount with more digits than a float holds must not be rounded."""
    number = float(text)
    return number if Decimal(repr(number)) == Decimal(text) else Decimal(text)


decode_exactly = json.Decoder(float_hook=_exact_number).decode
encode_exactly = json.Encoder(decimal_format="number").encode


class Expression:
    def __init__(self, key: str, text: str, fields: tuple[str, ...] | None = None) -> None:
        """`fields` are all that the input has. JMESPath itself would read a misspelt one as null."""
        import jmespath
        from jmespath.exceptions import JMESPathError
        from jmespath.functions import Functions

        where = f"The destination's `{key}`"
        try:
            parsed = jmespath.compile(text)
        except JMESPathError as problem:
            raise TopologyError(f"{where} is not a JMESPath expression. {problem}") from None
        self.search = parsed.search
        for node in _nodes(parsed.parsed):
            if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
                raise TopologyError(f"{where} calls `{node['value']}`, which JMESPath does not have.")
        for name in _input_fields(parsed.parsed):
            if fields is not None and name not in fields:
                raise TopologyError(
                    f"{where} reads `{name}`, but its input has only {', '.join(fields)}. "
                    "Fixed text goes in 'single quotes', and true, false and numbers in `backticks`."
                )


def _children(node: Any) -> list[Any]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _input_fields(node: Any) -> Iterator[str]:
    kind = node["type"]
    if kind == "field":
        yield node["value"]
    elif kind != "expref":
        # In a chain, only the first link reads the input.
        chained = kind in {"subexpression", "index_expression", "pipe"} or kind.endswith("projection")
        for child in _children(node)[: 1 if chained else None]:
            yield from _input_fields(child)
