"""Reads what a data file holds as a table's columns: logical names, current types, nothing else."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.rewrite.faults import SchemaMismatch

_IS_NESTED_AS = {"struct": pa.types.is_struct, "array": pa.types.is_list, "map": pa.types.is_map}


def position_of(column: Column, fields: Iterable[pa.Field], by_id: bool) -> int | None:
    """Which of a file's fields holds a column. None if the file is older than the column."""
    fields = list(fields)
    if by_id:
        ids = [(field.metadata or {}).get(b"PARQUET:field_id") for field in fields]
        if not any(ids):
            raise SchemaMismatch("its columns are mapped by id, but it has no field ids")
        return _index(ids, str(column.field_id).encode())
    names = [field.name for field in fields]
    exact = _index(names, column.physical_name)
    loose = _index([name.lower() for name in names], column.physical_name.lower())
    return loose if exact is None else exact


def conformed(stored: pa.StructArray | pa.RecordBatch, column: Column, by_id: bool) -> pa.Array:
    """One of the columns that are stored side by side."""
    is_batch = isinstance(stored, pa.RecordBatch)
    fields = stored.schema if is_batch else stored.type
    position = position_of(column, fields, by_id) if len(fields) else None
    if position is None:
        return pa.nulls(len(stored), arrow_type(column))
    return _converted((stored.columns if is_batch else stored.flatten())[position], column, by_id)


def is_stored_plainly(fields: Iterable[pa.Field], columns: Sequence[Column]) -> bool:
    """Whether every field is one of the columns, under its logical name and in its type."""
    by_name = {c.name: c for c in columns if c.name == c.physical_name}
    return all(f.name in by_name and _is_plain(f.type, by_name[f.name]) for f in fields)


def _converted(values: pa.Array, column: Column, by_id: bool) -> pa.Array:
    kind = arrow_type(column)
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if not column.children:
        try:
            # Some writers store nanoseconds, which Delta has no use for.
            return values.cast(kind, safe=not pa.types.is_timestamp(values.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise _mismatch(column, values.type) from None
    if not _IS_NESTED_AS[column.type](values.type):
        raise _mismatch(column, values.type)
    if column.type == "struct":
        children = [conformed(values, child, by_id) for child in column.children]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())

    values = pa.concat_arrays([values]) if values.offset else values
    parts = [values.values] if column.type == "array" else [values.keys, values.items]
    inner = [_converted(*pair, by_id) for pair in zip(parts, column.children, strict=True)]
    nested = pa.ListArray if column.type == "array" else pa.MapArray
    return nested.from_arrays(values.offsets.cast(pa.int32()), *inner, kind, mask=values.is_null())


def _is_plain(kind: pa.DataType, column: Column) -> bool:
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
