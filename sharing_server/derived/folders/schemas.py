"""Reads a Parquet file's columns as a Delta schema, and merges the schemas of several files."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.errors import UnsupportedTable

DeltaType = Any
"""A type in the JSON of Delta's `schemaString`."""

_STORED_AS_IN_DELTA = {
    pa.null(): "void",
    pa.bool_(): "boolean",
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
}
# As Spark reads them. Other readers of Delta do not, so such files are converted.
_WIDENED = {
    pa.uint8(): "short",
    pa.uint16(): "integer",
    pa.uint32(): "long",
    pa.uint64(): "decimal(20,0)",
    pa.float16(): "float",
}
_MOST_DIGITS = 38


class SchemaClash(Exception):
    """Two schemas have a column in different types, or spell its name differently."""

    def __init__(self, column: str, one: str, other: str) -> None:
        super().__init__(column, one, other)
        self.column, self.one, self.other = column, one, other


class FileSchema:
    """The columns of one Parquet file, in Delta's types."""

    def __init__(self, footer: pq.ParquetFile, name: str, without: set[str]) -> None:
        """Reads the columns, but for those whose names in lower case are among `without`."""
        self._name = name
        self._leaves: Iterator[pq.ColumnSchema] = iter(footer.schema)
        self.needs_conversion = False
        """Whether it stores a column in a form that Delta does not have."""
        fields = self._struct(list(footer.schema_arrow), "")["fields"]
        self.struct = struct_of([f for f in fields if f["name"].lower() not in without])
        self.left_out = {f["name"]: f["type"] for f in fields if f["name"].lower() in without}
        """The types of the columns that were left out, by name."""

    def _struct(self, fields: list[pa.Field], parent: str) -> DeltaType:
        if len({field.name.lower() for field in fields}) < len(fields):
            raise self._refusal("has two columns of one name, as case does not count")
        return struct_of([field_of(f.name, self._type(f.type, parent + f.name)) for f in fields])

    def _type(self, kind: pa.DataType, path: str) -> DeltaType:
        if pa.types.is_struct(kind):
            return self._struct(list(kind), f"{path}.")
        if pa.types.is_map(kind):
            key, value = self._type(kind.key_type, path), self._type(kind.item_type, path)
            return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
        if pa.types.is_list(kind):
            element = self._type(kind.value_type, path)
            return {"type": "array", "elementType": element, "containsNull": True}
        return self._primitive(kind, next(self._leaves), path)

    def _primitive(self, kind: pa.DataType, leaf: pq.ColumnSchema, path: str) -> str:
        if kind in _STORED_AS_IN_DELTA:
            return _STORED_AS_IN_DELTA[kind]
        if pa.types.is_decimal(kind) and kind.precision <= _MOST_DIGITS:
            return f"decimal({kind.precision},{kind.scale})"
        if pa.types.is_timestamp(kind):
            self.needs_conversion |= kind.unit == "ns"
            return "timestamp" if kind.tz or leaf.physical_type == "INT96" else "timestamp_ntz"
        if kind in _WIDENED or pa.types.is_fixed_size_binary(kind):
            self.needs_conversion = True
            return _WIDENED.get(kind, "binary")
        raise self._refusal(f"has a column of the type {kind}, which Delta lacks", path)

    def _refusal(self, fault: str, column: str = "") -> UnsupportedTable:
        return UnsupportedTable(
            f"A file of this folder {fault}. The provider must rewrite or remove it.",
            detail=f"{column} in {self._name}" if column else self._name,
        )


def struct_of(fields: list[DeltaType]) -> DeltaType:
    return {"type": "struct", "fields": fields}


def field_of(name: str, kind: DeltaType) -> DeltaType:
    return {"name": name, "type": kind, "nullable": True, "metadata": {}}


def merged(one: DeltaType, other: DeltaType, path: str = "") -> DeltaType:
    """Gives the type with the fields of both, or raises SchemaClash. A void column has no type."""
    if one == other or other == "void":
        return one
    if one == "void":
        return other
    if isinstance(one, str) or isinstance(other, str) or one["type"] != other["type"]:
        raise SchemaClash(path, _name_of(one), _name_of(other))
    if one["type"] != "struct":
        parts = one.keys() & {"elementType", "keyType", "valueType"}
        return one | {part: merged(one[part], other[part], path) for part in parts}
    fields = {field["name"].lower(): field for field in one["fields"]}
    for field in other["fields"]:
        name, known = field["name"], fields.setdefault(field["name"].lower(), field)
        inner = f"{path}.{name}" if path else name
        if known["name"] != name:
            raise SchemaClash(inner, f'spelled "{known["name"]}"', f'spelled "{name}"')
        fields[name.lower()] = field_of(name, merged(known["type"], field["type"], inner))
    return struct_of(list(fields.values()))


def _name_of(kind: DeltaType) -> str:
    return kind if isinstance(kind, str) else str(kind["type"])
