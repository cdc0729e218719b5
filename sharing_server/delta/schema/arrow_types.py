"""A table's columns, and values of them, as Arrow has them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import parse_value
from sharing_server.errors import Unsupported

VARIANT = pa.struct(pa.field(name, pa.binary(), nullable=False) for name in ("value", "metadata"))

_PRIMITIVES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "char": pa.string(),
    "varchar": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
    "variant": VARIANT,
}
# As Spark stores them: a count of months, or of microseconds.
_INTERVALS = {
    **dict.fromkeys(("year", "month"), pa.int32()),
    **dict.fromkeys(("day", "hour", "minute", "second"), pa.int64()),
}


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema([(column.name, arrow_type(column)) for column in columns])


def arrow_field_with_ids(column: Column) -> pa.Field:
    """Gives a column's field, with the Parquet field ids of column mapping at every depth."""
    inner = [*map(arrow_field_with_ids, column.children)]
    match column.type:
        case "struct":
            kind = pa.struct(inner)
        case "array":
            kind = pa.list_(inner[0].type)
        case "map":
            kind = pa.map_(inner[0].type, inner[1].type)
        case _:
            kind = arrow_type(column)
    ids = None if column.field_id is None else {"PARQUET:field_id": str(column.field_id)}
    return pa.field(column.name, kind, metadata=ids)


def arrow_type(column: Column) -> pa.DataType:
    """Gives a column's Arrow type, with logical names, and nulls wherever Arrow allows them."""
    inner = [arrow_type(child) for child in column.children]
    match column.type.split():
        case ["struct"]:
            return pa.struct(zip((child.name for child in column.children), inner, strict=True))
        case ["array"]:
            return pa.list_(*inner)
        case ["map"]:
            return pa.map_(*inner)
        case ["udt"] if inner:
            return inner[0]
        case ["interval", unit, *_] if unit in _INTERVALS:
            return _INTERVALS[unit]
        case ["decimal"]:
            return pa.decimal128(*map(int, (column.parameters or "10,0").rstrip(")").split(",")))
    if column.type not in _PRIMITIVES:
        raise Unsupported(
            f"The column {column.name} has the type {column.type}, whose values cannot be read "
            "here. The provider can leave it out with hideColumns."
        )
    return _PRIMITIVES[column.type]


def arrow_value(text: str, column: Column) -> pa.Scalar:
    """Reads text as a value to compare with a column, or raises ValueError. No zone means UTC."""
    value = text.encode() if column.type == "binary" else parse_value(text, column.type)
    if isinstance(value, datetime):
        return pa.scalar(value.replace(tzinfo=value.tzinfo or UTC), arrow_type(column))
    if isinstance(value, Decimal):
        # With its own scale nothing is rounded, and with 256 bits any column's scale fits too.
        exact = pa.scalar(Decimal(f"{value:f}"))
        return exact.cast(pa.decimal256(exact.type.precision, exact.type.scale))
    return pa.scalar(value, pa.float32() if column.type == "float" else None)
