"""A copy's statistics, from its own footer. Its source's would tell of rows that are gone."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.values import FLOATS, ORDERED
from sharing_server.delta.statistics.struct_stats import stats_as_json

_MOST_COLUMNS = 32
_LONGEST_BOUND = 64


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
    members = {"minValues": lows, "maxValues": highs, "nullCount": nulls}
    parsed = {name: pa.record_batch(of).to_struct_array() for name, of in members.items() if of}
    whole = pa.record_batch({"numRecords": [footer.num_rows], **parsed}).to_struct_array()
    return str(stats_as_json(whole, schema)[0].as_py())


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
