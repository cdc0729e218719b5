"""Iceberg schemas, partition specs and the name mapping, from Delta schemas.

A field's id is a hash of its names. So it is the same in every version and on every replica with
nothing stored, and an engine that holds an older schema never reads one column for another. Case
does not count, as DuckDB ignores it in the name mapping.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.errors import Unsupported
from sharing_server.memos import memoized
from sharing_server.rows.pitfalls import LEFT_BY_WRITERS

Json = dict[str, Any]
_Names = tuple[str, ...]

_FIRST_ID, _IDS = 100_000, 2**30
_PARTS = {"array": ("element",), "map": ("key", "value")}
_PRIMITIVES = {
    **dict.fromkeys(("byte", "short", "integer"), "int"),
    **dict.fromkeys(("string", "char", "varchar"), "string"),
    **{name: name for name in ("boolean", "long", "float", "double", "binary", "date")},
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}


class IcebergSchema:
    """One version's schema and partition spec."""

    def __init__(self, shown: TableConfiguration) -> None:
        self.ids: dict[_Names, int] = {}
        """The field ids of all that a file may hold, even of types that Iceberg lacks."""
        taken = set[int]()
        for names in sorted({*_all_names([*shown.schema.columns, *LEFT_BY_WRITERS], ())}):
            id = _id_of([name.lower() for name in names])
            while id in taken:
                id += 1
            self.ids[names] = id
            taken.add(id)
        comments = {
            field["name"]: (field.get("metadata") or {}).get("comment")
            for field in json.loads(shown.schema.text)["fields"]
        }
        fields = [
            field | ({"doc": doc} if isinstance(doc := comments[field["name"]], str) else {})
            for field in self._fields(shown.schema.columns, ())
        ]
        if not fields:
            raise Unsupported("This table has no column of a type that Iceberg has.")
        self.json: Json = {"type": "struct", "schema-id": _id_of(fields), "fields": fields}
        self.partition_columns = [c for c in shown.partition_columns if c.type != "void"]
        self.partition_fields: list[Json] = [
            {
                "name": column.name,
                "transform": "identity",
                "source-id": self.ids[column.name,],
                "field-id": _id_of(["partition", column.name]),
            }
            for column in self.partition_columns
        ]
        self.spec_id = _id_of(self.partition_fields) if self.partition_fields else 0

    def has_types_of(self, other: "IcebergSchema") -> bool:
        """Whether the top-level columns that both have are of one type."""
        types = {field["id"]: field["type"] for field in other.json["fields"]}
        primitive = (f for f in self.json["fields"] if isinstance(f["type"], str))
        return all(types.get(field["id"], field["type"]) == field["type"] for field in primitive)

    def _fields(self, columns: Sequence[Column], parent: _Names) -> list[Json]:
        typed = ((c.name, self._type(c, (*parent, c.name))) for c in columns)
        return [
            {"id": self.ids[*parent, name], "name": name, "required": False, "type": kind}
            for name, kind in typed
            if kind
        ]

    def _type(self, column: Column, names: _Names) -> Json | str | None:
        """Gives a column's Iceberg type. None for a void, and for what holds nothing else."""
        if column.type == "udt":
            return self._type(column.children[0], names)
        if column.type == "struct":
            fields = self._fields(column.children, names)
            return {"type": "struct", "fields": fields} if fields else None
        if column.type not in _PARTS:
            return None if column.type == "void" else primitive_type(column)
        kind: Json = {"type": "list" if column.type == "array" else "map"}
        for part, child in zip(_PARTS[column.type], column.children, strict=True):
            kind |= {f"{part}-id": self.ids[*names, part], part: self._type(child, (*names, part))}
        return None if None in kind.values() else kind | {f"{part}-required": False}


iceberg_schema = memoized(IcebergSchema)


def primitive_type(column: Column) -> str:
    if column.type == "decimal":
        kind = arrow_type(column)
        return f"decimal({kind.precision}, {kind.scale})"
    return _PRIMITIVES[column.type]


def name_mapping(schemas: Iterable[IcebergSchema]) -> list[Json]:
    """Gives one name mapping that serves all versions.

    The files have no field ids, so engines find a column by this.
    """
    top: list[Json] = []
    entries: dict[tuple[int, ...], Json] = {}
    for schema in schemas:
        for names in sorted(schema.ids):
            ids = tuple(schema.ids[names[:end]] for end in range(1, len(names) + 1))
            if ids not in entries:
                entries[ids] = {"field-id": ids[-1], "names": []}
                siblings = entries[ids[:-1]].setdefault("fields", []) if ids[:-1] else top
                siblings.append(entries[ids])
            if names[-1] not in entries[ids]["names"]:
                entries[ids]["names"].append(names[-1])
    return top


def _all_names(columns: Sequence[Column], parent: _Names) -> Iterator[_Names]:
    def within(column: Column, names: _Names) -> Iterator[_Names]:
        yield names
        if column.type == "udt":
            yield from within(column.children[0], names)
        elif column.type == "struct":
            yield from _all_names(column.children, names)
        for part, child in zip(_PARTS.get(column.type, ()), column.children, strict=False):
            yield from within(child, (*names, part))

    for column in columns:
        yield from within(column, (*parent, column.name))


def _id_of(value: object) -> int:
    return _FIRST_ID + int.from_bytes(sha256(json.dumps(value).encode()).digest()[:8]) % _IDS
