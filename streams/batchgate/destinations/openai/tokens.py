"""How many tokens a text has."""

import string
from collections.abc import Callable
from math import ceil

from batchgate.errors import TopologyError

type TokenCounter = Callable[[str], int]

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_TOKENS_FOR_EACH = {b"0": 0.45, b".": 0.85, b"2": 0.5, b"3": 1.1, b"4": 2.0, b"a" * 8: 0.7}
"""Digits; marks; characters of two, three and four bytes (Cyrillic, Chinese, emoji); and the parts of long words."""
_WORD_STARTS = (b" a", b".a", b"0a")
_LONGEST_COUNTED = 1_000_000
"""Characters. Counting happens on the polling thread, which a huge text would hold up."""


def _kind(byte: int) -> bytes:
    if byte >= 0xC0:
        return b"2" if byte < 0xE0 else b"3" if byte < 0xF0 else b"4"
    for members, kind in ((string.ascii_letters, b"a"), (string.digits, b"0"), (string.whitespace, b" ")):
        if chr(byte) in members:
            return kind
    return b"."


_KINDS = b"".join(map(_kind, range(256)))


def estimate_tokens(text: str) -> int:
    """By words and scripts. Four characters to a token is several times too low for Chinese and for figures."""
    kinds = b" " + text.encode().translate(_KINDS, _CONTINUATIONS)
    words = sum(map(kinds.count, _WORD_STARTS))
    return max(1, ceil(words + sum(kinds.count(kind) * tokens for kind, tokens in _TOKENS_FOR_EACH.items())))


def token_counter(path: str | None) -> TokenCounter:
    if path is None:
        return estimate_tokens
    from tokenizers import Tokenizer

    try:
        described = Tokenizer.from_file(path)
        described.padding = described.truncation = None
        tokenizer = described.compile()
    except (OSError, ValueError) as problem:
        raise TopologyError(f"[destination] `tokenizer`: {path} is not a readable tokenizer.json: {problem}") from None
    return lambda text: len(tokenizer.encode(text)) if len(text) <= _LONGEST_COUNTED else estimate_tokens(text)
