"""What partition values and statistics prove about one column, for each file of a batch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import FLOATS, INTEGERS, NUMBERS
from sharing_server.delta.skipping.intervals import (
    MILLISECOND,
    MINUTE,
    WHOLE_MINUTE_OFFSETS_SINCE,
    Point,
    interval_of,
    relative_error,
    scale_of,
)
from sharing_server.delta.statistics.json_stats import read_fields
from sharing_server.turns import turn

# Writers cut long strings short, and some add one of these to the maximum.
_TIE_BREAKERS = "\x7f\ufffd\U0010ffff"


@dataclass(frozen=True)
class Bounds:
    """The range of one column's values in each file of a batch, and whether it has nulls."""

    low: pa.Array
    """Each file's lower bound, on the scale of intervals.py. Null where nothing is known."""
    high: pa.Array
    may_have_nulls: pa.Array
    may_have_values: pa.Array
    may_hide_nan: bool = False
    """Whether a file may hold NaN, which many writers leave out of its minimum and maximum."""

    @cached_property
    def extent(self) -> tuple[Any, Any]:
        """The lowest and highest point of all the files. None where one of them is unknown."""
        lowest = None if self.low.null_count else pc.min(self.low).as_py()
        highest = None if self.high.null_count else pc.max(self.high).as_py()
        return lowest, highest

    @cached_property
    def nbytes(self) -> int:
        columns = (self.low, self.high, self.may_have_nulls, self.may_have_values)
        return sum(column.get_total_buffer_size() for column in columns)


def partition_bounds(batch: FileBatch, column: Column) -> Bounds:
    def derive() -> list[pa.Array]:
        partitions = batch.partitions()
        texts = [orjson.loads(p).get(column.physical_name) for p in partitions.dictionary.tolist()]
        # The protocol reads "" as null, but some readers keep it as an empty string.
        low, high = _intervals([text or None for text in texts], column)
        nulls = pa.array([not text for text in texts], pa.bool_())
        values = pa.array([text is not None for text in texts], pa.bool_())
        return [
            low.take(partitions.indices),
            high.take(partitions.indices),
            nulls.take(partitions.indices).fill_null(True),
            values.take(partitions.indices).fill_null(True),
        ]

    return _kept(batch, ("partition bounds", column), derive, may_hide_nan=False)


def statistics_bounds(batch: FileBatch, column: Column) -> Bounds:
    def derive() -> list[pa.Array]:
        written_as = json_type(column)
        path = column.physical_path
        records, nulls, low, high = read_fields(
            batch,
            {
                ("numRecords",): pa.int64(),
                ("nullCount", *path): pa.int64(),
                ("minValues", *path): written_as,
                ("maxValues", *path): written_as,
            },
        )
        return [
            *widened(low, high, column),
            # Under deletion vectors only "none" and "all" still hold, so nothing else is used.
            pc.not_equal(nulls, 0).fill_null(True),
            pc.not_equal(nulls, records).fill_null(True),
        ]

    return _kept(batch, ("statistics bounds", column), derive, may_hide_nan=column.type in FLOATS)


def _kept(
    batch: FileBatch, key: Hashable, derive: Callable[[], list[pa.Array]], may_hide_nan: bool
) -> Bounds:
    def columns() -> pa.StructArray:
        with turn():
            return pa.StructArray.from_arrays(derive(), ["low", "high", "nulls", "values"])

    def bounds() -> Bounds:
        stored = batch.persisted(key, columns)
        assert stored is not None
        low, high, nulls, values = stored.flatten()
        found = Bounds(low, high, nulls, values, may_hide_nan)
        found.extent  # noqa: B018 (later, it is read without a check that the index is intact)
        return found

    return batch.memo(key, bounds)


def json_type(column: Column) -> pa.DataType:
    """Gives the Arrow type in which a column's minima and maxima are read from JSON."""
    if column.type in NUMBERS:
        return pa.int64() if column.type in INTEGERS else pa.float64()
    return pa.bool_() if column.type == "boolean" else pa.string()


def widened(low: pa.Array, high: pa.Array, column: Column) -> tuple[pa.Array, pa.Array]:
    """Turns written minima and maxima into true bounds."""
    if column.type in INTEGERS or column.type == "boolean":
        return low.cast(pa.int64()), high.cast(pa.int64())
    if column.type in NUMBERS:
        error = relative_error(column)
        low = pc.subtract(low, pc.multiply(pc.abs(low), error))
        high = pc.add(high, pc.multiply(pc.abs(high), error))
        return pc.if_else(pc.is_finite(low), low, None), pc.if_else(pc.is_finite(high), high, None)
    if column.type == "string":
        stem = pc.utf8_rtrim(high, _TIE_BREAKERS).view(pa.binary())
        return low.view(pa.binary()), pc.binary_join_element_wise(stem, b"\xff", b"")
    try:
        return _times(low, column, -1), _times(high, column, 1)
    except pa.ArrowInvalid:
        return _intervals(low.to_pylist(), column)[0], _intervals(high.to_pylist(), column)[1]


def _times(texts: pa.Array, column: Column, outwards: int) -> pa.Array:
    if column.type == "date":
        return texts.cast(pa.date32()).cast(pa.int32()).cast(pa.int64())
    zone = "UTC" if column.type == "timestamp" else None
    micros = texts.cast(pa.timestamp("us", zone)).cast(pa.int64())
    is_rough = pc.and_(pc.less(micros, WHOLE_MINUTE_OFFSETS_SINCE), zone is not None)
    slack = pc.if_else(is_rough, MILLISECOND + MINUTE, MILLISECOND)
    return pc.add(micros, pc.multiply(slack, outwards))


def _intervals(texts: list[str | None], column: Column) -> tuple[pa.Array, pa.Array]:
    unknown: tuple[Point | None, Point | None] = (None, None)
    intervals = [
        unknown if text is None else interval_of(text, column) or unknown for text in texts
    ]
    scale = scale_of(column)
    return pa.array([i[0] for i in intervals], scale), pa.array([i[1] for i in intervals], scale)
