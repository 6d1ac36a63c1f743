"""Sets of offsets, as reports show them."""

from bisect import bisect_right

from pyroaring import BitMap64

MAX_RANGES = 20


def span(first: int, end: int) -> BitMap64:
    offsets = BitMap64()
    if first < end:
        offsets.add_range(first, end)
    return offsets


def first_ranges(offsets: BitMap64) -> list[tuple[int, int]]:
    """The first few runs, inclusive. Their ends are found by bisection, because a run may hold billions."""
    ranges: list[tuple[int, int]] = []
    index = 0
    while index < len(offsets) and len(ranges) < MAX_RANGES:
        first = offsets[index]
        length = bisect_right(range(len(offsets) - index), first, key=lambda step, at=index: offsets[at + step] - step)  # type: ignore[misc]
        ranges.append((first, first + length - 1))
        index += length
    return ranges
