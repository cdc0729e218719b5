"""A copy's statistics, from its own rows. Its source's would tell of rows that are gone."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.values import FLOATS, ORDERED
from sharing_server.delta.statistics.struct_stats import stats_as_json

_MOST_COLUMNS = 32
_LONGEST_BOUND = 64
_DAYS = range(-719_162, 2_932_897)
"""The days of the years 1 to 9999, counted from 1970."""

_ByColumn = dict[str, pa.Array]


def statistics_of(footer: pq.FileMetaData, schema: Schema) -> str:
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    leaves = [footer.schema.column(index) for index in range(footer.num_columns)]
    top_level = {leaf.name: index for index, leaf in enumerate(leaves) if leaf.path == leaf.name}
    lows, highs, nulls = {}, {}, {}
    for column in [c for c in schema.columns if c.name in top_level][:_MOST_COLUMNS]:
        parts = [group.column(top_level[column.name]).statistics for group in groups]
        if all(part and part.has_null_count for part in parts):
            nulls[column.name] = pa.array([sum(part.null_count for part in parts)])
            if bounds := _bounds([part for part in parts if part.num_values], column):
                lows[column.name], highs[column.name] = bounds
    return str(_as_json([footer.num_rows], lows, highs, nulls, schema)[0].as_py())


def _bounds(parts: Sequence[pq.Statistics], column: Column) -> tuple[pa.Array, pa.Array] | None:
    # A footer's bounds leave out NaN, which Spark takes for the greatest number.
    if column.type not in ORDERED - FLOATS or not (parts and all(p.has_min_max for p in parts)):
        return None
    try:
        low, high = min(part.min for part in parts), max(part.max for part in parts)
    except (OverflowError, ValueError):  # A year that Python does not have.
        return None
    if column.type == "string" and max(len(low), len(high)) > _LONGEST_BOUND:
        return None
    return pa.array([low], arrow_type(column)), pa.array([high], arrow_type(column))


def statistics_of_runs(rows: pa.RecordBatch, lengths: Sequence[int], schema: Schema) -> list[str]:
    """Gives what `statistics_of` would for each run of some rows, were it a copy, all at once."""
    stored = {field.name for field in rows.schema if not pa.types.is_nested(field.type)}
    first = [column for column in schema.columns if column.name in stored][:_MOST_COLUMNS]
    counted = [column for column in first if column.type not in FLOATS | {"void"}]
    runs = pa.RunEndEncodedArray.from_arrays([*accumulate(lengths)], pa.arange(0, len(lengths)))
    # Columns go by number, as Arrow would take a name with a dot for a path.
    values = {str(number): rows[column.name] for number, column in enumerate(counted)}
    wanted: list[tuple[Any, ...]] = [(n, "count", pc.CountOptions("only_null")) for n in values]
    wanted += [(n, "min_max") for n, c in zip(values, counted, strict=True) if c.type in ORDERED]
    table = pa.table({**values, "run": pc.run_end_decode(runs)})
    found = table.group_by("run", use_threads=False).aggregate(wanted).sort_by("run")
    lows, highs, nulls = {}, {}, {}
    for number, column in enumerate(counted):
        nulls[column.name] = found[f"{number}_count"].combine_chunks()
        if column.type in ORDERED:
            low, high = found[f"{number}_min_max"].combine_chunks().flatten()
            kept = pc.and_(_can_be_stated(low, column), _can_be_stated(high, column))
            kept = pc.if_else(kept, pa.arange(0, len(kept)), None)
            lows[column.name], highs[column.name] = low.take(kept), high.take(kept)
    texts: list[str] = _as_json(lengths, lows, highs, nulls, schema).to_pylist()
    return texts


def _as_json(
    counts: Sequence[int], lows: _ByColumn, highs: _ByColumn, nulls: _ByColumn, schema: Schema
) -> pa.Array:
    members = {"minValues": lows, "maxValues": highs, "nullCount": nulls}
    parsed = {name: pa.record_batch(of).to_struct_array() for name, of in members.items() if of}
    return stats_as_json(
        pa.record_batch({"numRecords": counts, **parsed}).to_struct_array(), schema
    )


def _can_be_stated(bounds: pa.Array, column: Column) -> pa.Array:
    """Marks the bounds that are short texts, times in the years 1 to 9999, or of another type."""
    if column.type == "string":
        return pc.less_equal(pc.utf8_length(bounds), _LONGEST_BOUND)
    if not pa.types.is_temporal(bounds.type):
        return bounds.is_valid()
    is_date = column.type == "date"
    counts, unit = (bounds.view("int32"), 1) if is_date else (bounds.view("int64"), 86_400_000_000)
    return pc.and_(pc.greater_equal(counts, _DAYS.start * unit), pc.less(counts, _DAYS.stop * unit))
