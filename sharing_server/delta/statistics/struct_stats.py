"""Turns a checkpoint's `stats_parsed` structs into the JSON statistics that clients expect."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.text_columns import escape, join, null_unless

Render = Callable[[pa.Array, Column], pa.Array | None]

STATISTICS_COLUMNS = "delta.dataSkippingStatsColumns"
"""The table property that names the columns which have statistics."""

_WRITTEN_AS_IS = ("byte", "short", "integer", "long", "decimal", "boolean")


def stats_as_json(parsed: pa.StructArray, schema: Schema) -> pa.Array:
    fields = _fields(parsed)
    members = {"numRecords": fields.get("numRecords")}
    for name, render in (("minValues", _bound), ("maxValues", _bound), ("nullCount", _count)):
        if name in fields:
            members[name] = _per_column(fields[name], schema.columns, render)
    members["tightBounds"] = fields.get("tightBounds")
    return _object(members, len(parsed))


def _fields(struct: pa.Array) -> dict[str, pa.Array]:
    if not pa.types.is_struct(struct.type):
        return {}
    return {field.name: values for field, values in zip(struct.type, struct.flatten(), strict=True)}


def _per_column(struct: pa.Array, columns: Sequence[Column], render: Render) -> pa.Array:
    fields = _fields(struct)
    members = {}
    for column in columns:
        values = fields.get(column.physical_name)
        if values is not None and column.type == "struct":
            members[column.physical_name] = _per_column(values, column.children, render)
        elif values is not None and not pa.types.is_nested(values.type):
            members[column.physical_name] = render(values, column)
    return _object(members, len(struct))


def _count(values: pa.Array, column: Column) -> pa.Array:
    return values


def _bound(values: pa.Array, column: Column) -> pa.Array | None:
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), values, None)
    if pa.types.is_timestamp(values.type) and column.type in TIMESTAMPS:
        millis = pc.floor_temporal(values.cast(pa.timestamp(values.type.unit)), unit="millisecond")
        text = pc.replace_substring(millis.cast(pa.timestamp("ms")).cast(pa.string()), " ", "T")
        return join('"', text, '"' if column.type == "timestamp_ntz" else 'Z"')
    if column.type in ("string", "date"):
        return join('"', escape(values), '"')
    return values if column.type in _WRITTEN_AS_IS else None


def _object(members: dict[str, pa.Array | None], rows: int) -> pa.Array:
    """Builds JSON objects of the members that are not null; null where there is none."""
    names = escape(pa.array(members, pa.string())).to_pylist()
    parts = [
        join(f',"{name}":', values)
        for name, values in zip(names, members.values(), strict=True)
        if values is not None
    ]
    if not parts:
        return pa.nulls(rows, pa.string())
    body = join(*parts, skip_nulls=True)
    return null_unless(pc.not_equal(body, ""), join(pc.binary_replace_slice(body, 0, 1, "{"), "}"))


def quoted_name(name: str) -> str:
    """Gives a top-level column's name as the property STATISTICS_COLUMNS has it."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    return name if is_plain else "`{}`".format(name.replace("`", "``"))
