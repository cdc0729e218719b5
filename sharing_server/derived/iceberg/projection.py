"""Reads a Parquet file's columns as Iceberg does, and tells whether Delta's readers would too.

The rules are those of "Column Projection": by field id, else by the name mapping, else from the
partition, else the default value, else null.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import time
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.derived.iceberg.fields import WRITTEN_AS_TEXT, IcebergField
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.metadata import Json
from sharing_server.errors import UnsupportedTable
from sharing_server.rows.calendars import Calendar
from sharing_server.rows.columns import converted, nulls, parts_of, with_parts
from sharing_server.rows.faults import SchemaMismatch
from sharing_server.rows.partitions import partition_value
from sharing_server.rows.row_groups import RowGroups
from sharing_server.text_columns import hex_digits, join, null_unless

_FIRST_RESERVED_ID = 2147483447
_BYTES_PER_VALUE = 40
_UUID_GROUPS = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))
_IS_NESTED_AS = {"struct": pa.types.is_struct, "list": pa.types.is_list, "map": pa.types.is_map}


class StoredField(NamedTuple):
    """A field of a file, with the id that it has there or is given by the name mapping."""

    id: int | None
    field: pa.Field
    children: Sequence["StoredField"]

    def place_of(self, id: int) -> int | None:
        return next((place for place, child in enumerate(self.children) if child.id == id), None)


class Projection:
    """The columns of one file."""

    def __init__(
        self, schema: pa.Schema, mapping: Sequence[Json] | None, constants: Mapping[int, Any]
    ) -> None:
        """Takes the file's schema, the table's name mapping, and its partition values by id."""
        self._has_ids = any(_id_of(field) is not None for field in schema)
        if not self._has_ids and mapping is None:
            raise UnsupportedTable(
                "A file of this Iceberg table has no field ids, and the table has no name mapping. "
                "The provider must set schema.name-mapping.default, or rewrite the file."
            )
        self._root = _stored(pa.field("", pa.struct(schema)), 0, None if self._has_ids else mapping)
        self._constants = constants

    def places_of(self, fields: Iterable[IcebergField]) -> list[int]:
        """Gives the places among the file's top-level columns of those that it has, in order."""
        places = (self._root.place_of(field.id) for field in fields)
        return sorted({place for place in places if place is not None})

    def batches(
        self, source: BinaryIO | pa.NativeFile, fields: Sequence[IcebergField], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        """Yields all rows in their order, with some top-level fields in the types of a schema."""
        groups, places = RowGroups(source), self.places_of(fields)
        row_bytes = _BYTES_PER_VALUE * sum(1 for field in fields for _ in field.walk())
        for index in range(groups.footer.num_row_groups):
            for batch in groups.read(index, places, row_bytes):
                stored = dict(zip(places, batch.columns, strict=True))
                columns = self._members(stored, self._root, fields, schema.types, len(batch))
                yield pa.record_batch(columns, schema=schema)

    def is_read_rightly(self, layout: Layout) -> bool:
        """Whether Delta's readers get the same values from the file, under a layout."""
        return (self._has_ids or not layout.is_mapped) and self._fits(
            self._root, layout.root, layout
        )

    def _fits(self, stored: StoredField, field: IcebergField, layout: Layout) -> bool:
        kind = stored.field.type
        if field.type not in _IS_NESTED_AS:
            return _is_stored_as_in_delta(kind, field, layout.is_widened(field))
        if not _IS_NESTED_AS[field.type](kind):
            return False
        if field.type != "struct":
            pairs = zip(stored.children, field.children, strict=True)
            return all(self._fits(*pair, layout) for pair in pairs)
        ids = {child.id for child in field.children}
        has_others = any(
            c.id not in ids and (c.id or 0) < _FIRST_RESERVED_ID for c in stored.children
        )
        if has_others and not layout.is_mapped:  # No policy would know that the file has them.
            return False
        by_name = {child.field.name.lower(): child for child in stored.children}
        for child in field.children:
            place, name = stored.place_of(child.id), layout.physical_names[child.id]
            found = None if place is None else stored.children[place]
            # Some readers that go by ids still take a column of the right name.
            if by_name.get(name.lower(), found) is not found:
                return False
            if found is None:
                has_value = self._constants.get(child.id, child.default) is not None
                if has_value and child not in layout.partitions:
                    return False
                continue
            is_found = layout.is_mapped or found.field.name == name
            if not (is_found and self._fits(found, child, layout)):
                return False
        return True

    def _members(
        self,
        arrays: Mapping[int, pa.Array],
        parent: StoredField,
        fields: Sequence[IcebergField],
        types: Sequence[pa.DataType],
        count: int,
    ) -> list[pa.Array]:
        members = []
        for field, kind in zip(fields, types, strict=True):
            if (place := parent.place_of(field.id)) is not None:
                members.append(self._values(arrays[place], parent.children[place], field, kind))
            elif field.id in self._constants:
                members.append(pa.repeat(_constant(self._constants[field.id], field, kind), count))
            elif field.default is None and field.kind == "variant":
                members.append(nulls(count, field.column))
            else:
                members.append(pa.repeat(_default(field.default, field, kind), count))
        return members

    def _values(
        self, values: pa.Array, stored: StoredField, field: IcebergField, kind: pa.DataType
    ) -> pa.Array:
        if field.type not in _IS_NESTED_AS:
            return _primitive(values, field, kind)
        if not _IS_NESTED_AS[field.type](values.type):
            raise SchemaMismatch(f"the {field.type} {field.name} is stored as {values.type}")
        values, parts = parts_of(values)
        types = [part.type for part in _inner_fields(kind)]
        if field.type == "struct":
            inner = self._members(
                dict(enumerate(parts)), stored, field.children, types, len(values)
            )
        else:
            inner = [*map(self._values, parts, stored.children, field.children, types)]
        return with_parts(values, inner, kind)


def _stored(field: pa.Field, id: int | None, mapping: Sequence[Json] | None) -> StoredField:
    inner, children = _inner_fields(field.type), []
    roles = ["element"] if pa.types.is_list(field.type) else ["key", "value"]
    names = [child.name for child in inner] if pa.types.is_struct(field.type) else roles
    for child, name in zip(inner, names, strict=False):
        if mapping is None:
            children.append(_stored(child, _id_of(child), None))
        else:
            mapped = next((each for each in mapping if name in each["names"]), {})
            children.append(_stored(child, mapped.get("field-id"), mapped.get("fields") or ()))
    return StoredField(id, field, children)


def _inner_fields(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(place) for place in range(kind.num_fields)]


def _id_of(field: pa.Field) -> int | None:
    id = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if id is None else int(id)


def _is_stored_as_in_delta(stored: pa.DataType, field: IcebergField, is_widened: bool) -> bool:
    wanted = field.arrow_field({}).type
    if field.kind == "variant":
        return pa.types.is_struct(stored) and sorted(stored.names) == ["metadata", "value"]
    if pa.types.is_timestamp(stored) and pa.types.is_timestamp(wanted):
        return bool((stored.unit == "ns") == (wanted.unit == "ns"))
    return field.kind not in WRITTEN_AS_TEXT and (stored == wanted or is_widened)


def _primitive(values: pa.Array, field: IcebergField, kind: pa.DataType) -> pa.Array:
    if field.kind == "uuid" and pa.types.is_fixed_size_binary(values.type):
        digits = hex_digits(values.fill_null(bytes(16)))
        groups = [pc.utf8_slice_codeunits(digits, *ends) for ends in _UUID_GROUPS]
        text = join(groups[0], *(part for group in groups[1:] for part in ("-", group)))
        return null_unless(values.is_valid(), text)
    if field.kind == "time" and pa.types.is_time(values.type):
        return values.cast(pa.time64("us")).cast(pa.string())
    if field.kind.endswith("_ns") or field.kind.startswith("geo"):
        return values.cast(kind)
    return converted(values, field.column, by_id=False, calendar=Calendar())


def _constant(value: Any, field: IcebergField, kind: pa.DataType) -> pa.Scalar:
    """Reads a partition value as `avro.py` gives it."""
    if value is not None and field.kind == "decimal":
        value = Decimal(f"{value}e-{kind.scale}")
    elif isinstance(value, bytes) and field.kind == "uuid":
        value = str(UUID(bytes=value))
    elif value is not None and field.kind == "time":
        return pa.scalar(value, pa.time64("us")).cast(kind)
    return pa.scalar(value, kind)


def _default(value: Any, field: IcebergField, kind: pa.DataType) -> pa.Scalar:
    """Reads a default value ("JSON single-value serialization")."""
    if value is None:
        return pa.scalar(None, kind)
    types = [part.type for part in _inner_fields(kind)]
    match field.kind:
        case "struct":
            given = [value.get(str(child.id), child.default) for child in field.children]
            value = tuple(map(_default, given, field.children, types))
        case "list":
            value = [_default(item, field.children[0], types[0]) for item in value]
        case "map":
            pairs = zip(value["keys"], value["values"], strict=True)
            value = [tuple(map(_default, pair, field.children, types)) for pair in pairs]
        case "binary" | "fixed":
            value = bytes.fromhex(value)
        case "time":
            value = time.fromisoformat(value).isoformat("microseconds")
        case "date" | "timestamp" | "timestamptz" | "decimal":
            return partition_value(str(value), field.column)
        case "timestamp_ns" | "timestamptz_ns":
            return pa.scalar(value).cast(kind)
    return pa.scalar(value, kind)
