"""The statistics of a file that is written here, in a form that misleads no reader.

`deltalake`'s Arrow datasets take a missing bound for a null one, and then find no row in the file
under any filter on that column. So the table names the columns that have bounds, and a file logs
the bounds of all of those or of none.
"""

import json

import orjson
import pyarrow.parquet as pq

from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import FLOATS, ORDERED
from sharing_server.delta.statistics.struct_stats import STATISTICS_COLUMNS, quoted_name
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.writing.schema import PortableSchema

_MOST_COLUMNS = 32
BOUND_LENGTH = 64
_LAST_CHARACTER = "\U0010ffff"


def statistics_properties(schema: PortableSchema) -> dict[str, str]:
    """Gives the table properties that tell readers which columns have bounds.

    Only a table with floating-point columns needs any.
    """
    names = [quoted_name(column.name) for column in _bounded_columns(schema)]
    if names and any(column.type in FLOATS for column in schema.schema.columns):
        return {STATISTICS_COLUMNS: ",".join(names)}
    return {}


def logged_statistics(footer: pq.FileMetaData, schema: PortableSchema) -> str:
    """Gives the statistics to log for a file, as JSON."""
    text = statistics_of(footer, schema.schema)
    stats = json.loads(text, parse_float=orjson.Fragment)  # A decimal keeps every digit.
    lows, highs = stats.pop("minValues", {}), stats.pop("maxValues", {})
    for column in _bounded_columns(schema):
        is_all_null = stats.get("nullCount", {}).get(column.name) == footer.num_rows
        if column.name in lows or is_all_null:
            continue
        bounds = _shortened_bounds(footer, column) if column.type == "string" else None
        if bounds is None:
            return orjson.dumps(stats).decode()
        lows[column.name], highs[column.name] = bounds
    if lows:
        stats |= {"minValues": lows, "maxValues": highs}
    return orjson.dumps(stats).decode()


def _bounded_columns(schema: PortableSchema) -> list[Column]:
    stored = [c for c in schema.schema.columns if c not in schema.partition_columns]
    primitives = [column for column in stored if not column.children][:_MOST_COLUMNS]
    return [column for column in primitives if column.type in ORDERED - FLOATS]


def _shortened_bounds(footer: pq.FileMetaData, column: Column) -> tuple[str, str] | None:
    """Gives short texts that a column's long ones lie between, if the footer has their bounds."""
    index = next(i for i, leaf in enumerate(footer.schema) if leaf.path == leaf.name == column.name)
    chunks = [footer.row_group(group).column(index) for group in range(footer.num_row_groups)]
    parts = [c.statistics for c in chunks if not c.statistics or c.statistics.num_values]
    if not all(part and part.has_min_max for part in parts):
        return None
    try:
        low, high = min(part.min for part in parts), max(part.max for part in parts)
    except UnicodeDecodeError:
        return None
    above = high[:BOUND_LENGTH] + _LAST_CHARACTER
    return (low[:BOUND_LENGTH], above) if above >= high else None
