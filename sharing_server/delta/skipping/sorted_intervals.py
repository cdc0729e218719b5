"""Finds, for all files at once, the one value of a long list that each comes closest to holding."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.bounds import Bounds
from sharing_server.delta.skipping.intervals import interval_of, scale_of
from sharing_server.turns import turn


class SortedIntervals:
    """The intervals that some texts stand for in one column, with both ends in rising order."""

    def __init__(self, texts: Iterable[str], column: Column) -> None:
        found = [interval_of(text, column) for text in texts]
        self.are_all = None not in found
        """Whether every text has an interval."""
        intervals = sorted(filter(None, found))
        self._lows = [low for low, _ in intervals]
        self._highs = [*accumulate((high for _, high in intervals), max)]
        self._low_array = pa.array(self._lows, scale_of(column))
        self._high_array = pa.array(self._highs, scale_of(column))

    def __len__(self) -> int:
        return len(self._lows)

    def within(self, bounds: Bounds) -> range:
        """Gives the positions of the intervals that lie within the extremes of a batch."""
        lowest, highest = bounds.extent
        start = 0 if lowest is None else bisect_left(self._highs, lowest)
        return range(start, len(self) if highest is None else bisect_right(self._lows, highest))

    def nearest(self, bounds: Bounds, among: range) -> tuple[pa.Array, pa.Array]:
        """Gives for each file the first interval that does not end below it, or else the last.

        A file that does not overlap that one overlaps none. This is a binary search.
        """
        found, left = pa.repeat(pa.scalar(among.start, pa.int64()), len(bounds.low)), len(among)
        while left > 1:
            half = left // 2
            with turn():
                is_below = pc.less(self._high_array.slice(half - 1).take(found), bounds.low)
                further = pc.add(found, pa.scalar(half, pa.int64()))
                found = pc.if_else(is_below.fill_null(False), further, found)
            left -= half
        return self._low_array.take(found), self._high_array.take(found)
