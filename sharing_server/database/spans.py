"""Sets of whole numbers, such as versions or the bytes of a read, as sorted runs."""

from collections.abc import Iterable, Sequence

Spans = list[list[int]]
"""Runs that neither touch nor overlap. Each is its first number, and the one after its last."""

MOST_SPANS = 200


def united(spans: Iterable[Sequence[int]]) -> Spans:
    """Joins runs in any order. Beyond `MOST_SPANS`, the narrowest gaps are filled."""
    joined: Spans = []
    for start, end in sorted((start, end) for start, end in spans if start < end):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    if len(joined) <= MOST_SPANS:
        return joined
    by_gap = sorted(range(1, len(joined)), key=lambda at: joined[at - 1][1] - joined[at][0])
    firsts = [0, *sorted(by_gap[: MOST_SPANS - 1])]
    afters = [*firsts[1:], len(joined)]
    return [[joined[a][0], joined[b - 1][1]] for a, b in zip(firsts, afters, strict=True)]


def count_outside(spans: Spans, start: int, end: int) -> int:
    """Counts the numbers of one run that are in none of some others."""
    return end - start - sum(max(0, min(end, b) - max(start, a)) for a, b in spans)
