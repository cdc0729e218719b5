"""Reads what a data file holds as a table's columns: logical names, current types, nothing else."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.rows.calendars import Calendar
from sharing_server.rows.faults import SchemaMismatch
from sharing_server.rows.variants import unshredded

_IS_NESTED_AS = {"struct": pa.types.is_struct, "array": pa.types.is_list, "map": pa.types.is_map}
_GREGORIAN = Calendar()
_ANY_INTEGER = pa.decimal128(20, 0)


def _any_of(*names: str) -> Callable[[pa.DataType], bool]:
    return lambda kind: any(getattr(pa.types, f"is_{name}")(kind) for name in names)


# What may be stored for what. Values that do not fit are refused too.
_CONVERSIONS = [
    (_any_of("boolean"), _any_of("boolean")),
    (_any_of("integer"), _any_of("integer", "decimal", "float64", "date", "timestamp")),
    (_any_of("decimal"), _any_of("decimal", "integer")),
    (_any_of("float16", "float32"), _any_of("floating")),
    (_any_of("float64"), _any_of("float64")),
    (_any_of("string", "binary", "fixed_size_binary"), _any_of("string", "binary")),
    (_any_of("date"), _any_of("date", "timestamp")),
    (_any_of("timestamp"), _any_of("timestamp")),
]


def position_of(column: Column, fields: Iterable[pa.Field], by_id: bool) -> int | None:
    """Finds which of a file's fields holds a column. None if the file is older than it."""
    fields = list(fields)
    if by_id and column.field_id is not None:
        ids = [(field.metadata or {}).get(b"PARQUET:field_id") for field in fields]
        if not any(ids):
            raise SchemaMismatch("its columns are mapped by id, but it has no field ids")
        return _index(ids, str(column.field_id).encode())
    names = [field.name for field in fields]
    exact = _index(names, column.physical_name)
    loose = _index([name.lower() for name in names], column.physical_name.lower())
    return loose if exact is None else exact


def conformed(
    stored: pa.StructArray | pa.RecordBatch,
    column: Column,
    by_id: bool,
    calendar: Calendar = _GREGORIAN,
) -> pa.Array:
    """Reads one column out of a stored batch or struct, as nulls if it is not there."""
    is_batch = isinstance(stored, pa.RecordBatch)
    fields = stored.schema if is_batch else stored.type
    position = position_of(column, fields, by_id) if len(fields) else None
    if position is None:
        return nulls(len(stored), column)
    values = (stored.columns if is_batch else stored.flatten())[position]
    return converted(values, column, by_id, calendar)


def nulls(count: int, column: Column) -> pa.Array:
    """Makes a column of nulls. A variant's two parts are not null, or casts would refuse it."""
    kind = arrow_type(column)
    if column.type == "udt":
        return nulls(count, column.children[0])
    if column.type not in ("struct", "variant") or not kind.num_fields:
        return pa.nulls(count, kind)
    parts = [nulls(count, child) for child in column.children] or [pa.repeat(b"", count)] * 2
    return pa.StructArray.from_arrays(parts, fields=list(kind), mask=pa.repeat(True, count))


def is_stored_plainly(fields: Iterable[pa.Field], columns: Sequence[Column]) -> bool:
    """Whether every field is one of the columns, under its logical name and in its type."""
    by_name = {c.name: c for c in columns if c.name == c.physical_name}
    return all(f.name in by_name and _is_plain(f.type, by_name[f.name]) for f in fields)


def converted(values: pa.Array, column: Column, by_id: bool, calendar: Calendar) -> pa.Array:
    """Converts a column's stored values to its Arrow type."""
    kind = arrow_type(column)
    if values.null_count == len(values) or column.type == "void":
        return nulls(len(values), column)
    if column.type == "udt":
        return converted(values, column.children[0], by_id, calendar)
    if column.type == "variant" and pa.types.is_struct(values.type):
        return unshredded(values)
    if not column.children:
        try:
            return _cast(calendar.rebased(values, column.type), kind)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise _mismatch(column, values.type) from None
    if not _IS_NESTED_AS[column.type](values.type):
        raise _mismatch(column, values.type)
    if column.type == "struct":
        return with_parts(
            values, [conformed(values, c, by_id, calendar) for c in column.children], kind
        )
    values, parts = parts_of(values)
    inner = [
        converted(part, child, by_id, calendar)
        for part, child in zip(parts, column.children, strict=True)
    ]
    return with_parts(values, inner, kind)


def parts_of(values: pa.Array) -> tuple[pa.Array, list[pa.Array]]:
    """Splits structs, arrays or maps into a form for `with_parts` and their children's values."""
    if pa.types.is_struct(values.type):
        return values, values.flatten()
    values = pa.concat_arrays([values]) if values.offset else values
    return values, [values.keys, values.items] if pa.types.is_map(values.type) else [values.values]


def with_parts(values: pa.Array, parts: Sequence[pa.Array], kind: pa.DataType) -> pa.Array:
    """Rebuilds structs, arrays or maps with other values for their children."""
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=values.is_null())
    nested = pa.MapArray if pa.types.is_map(kind) else pa.ListArray
    return nested.from_arrays(values.offsets.cast(pa.int32()), *parts, kind, mask=values.is_null())


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_binary(values.type) and pa.types.is_string(kind):
        return values.view(kind)  # As in Spark, a string may hold any bytes.
    if not any(stored(values.type) and wanted(kind) for stored, wanted in _CONVERSIONS):
        raise pa.ArrowTypeError("Arrow could convert it, but would be making values up")
    if pa.types.is_integer(values.type) and pa.types.is_decimal(kind):
        values = values.cast(_ANY_INTEGER)  # Else Arrow asks for room for the type, not the values.
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        values = pc.floor_temporal(values.view(pa.timestamp("ns")), unit="microsecond")
    return values.cast(kind)


def _is_plain(kind: pa.DataType, column: Column) -> bool:
    if column.type == "udt" and column.children:
        return _is_plain(kind, column.children[0])
    if column.children and not _IS_NESTED_AS[column.type](kind):
        return False
    if column.type == "struct":
        return is_stored_plainly(kind, column.children)
    if column.children:
        parts = [kind.value_type] if column.type == "array" else [kind.key_type, kind.item_type]
        return all(map(_is_plain, parts, column.children))
    wanted = arrow_type(column)
    return bool(kind == wanted or (pa.types.is_timestamp(kind) and pa.types.is_timestamp(wanted)))


def _mismatch(column: Column, stored: pa.DataType) -> SchemaMismatch:
    return SchemaMismatch(f"the {column.type} column {column.name} is stored as {stored}")


def _index(items: Sequence[object], item: object) -> int | None:
    return items.index(item) if item in items else None
