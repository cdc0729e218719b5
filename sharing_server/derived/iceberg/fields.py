"""The fields of an Iceberg schema, and their types as Delta and Arrow have them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.derived.iceberg.metadata import Json
from sharing_server.errors import UnsupportedTable

WRITTEN_AS_TEXT = ("uuid", "time")
"""The types that Delta lacks, and whose values are served as strings."""

_AS_IN_DELTA = {
    **{name: name for name in ("boolean", "long", "float", "double", "date", "string", "binary")},
    **dict.fromkeys(WRITTEN_AS_TEXT, "string"),
    "int": "integer",
    "timestamp": "timestamp_ntz",
    "timestamptz": "timestamp",
    "timestamp_ns": "timestamp_nanos_ntz",
    "timestamptz_ns": "timestamp_nanos",
    "fixed": "binary",
    "unknown": "void",
    "variant": "variant",
}
_DEFAULT_PARAMETERS = {"geometry": ["OGC:CRS84"], "geography": ["OGC:CRS84", "spherical"]}
_BEYOND_ROWS = {
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "geometry": pa.binary(),
    "geography": pa.binary(),
}
"""The Arrow types of those that `rows/` never reads."""


@dataclass(frozen=True)
class IcebergField:
    """A field of a struct, or the element, key or value of a list or a map."""

    id: int
    name: str
    parent_id: int
    """The id of the field that holds it, or 0."""
    type: str
    """A primitive as Iceberg spells it, or struct, list or map."""
    children: tuple["IcebergField", ...] = ()
    default: Any = field(default=None, compare=False)
    """The JSON value of the rows that are older than the field."""
    doc: str | None = None

    @property
    def kind(self) -> str:
        """Its type without any parameters."""
        return re.split(r"[(\[]", self.type)[0]

    def walk(self) -> Iterator["IcebergField"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def column(self) -> Column:
        """A primitive field as a column of its Delta type."""
        kind, _, parameters = delta_primitive(self.type).partition("(")
        return Column(self.name, (self.name,), kind, parameters)

    def arrow_field(self, names: Mapping[int, str]) -> pa.Field:
        """Gives the field as a converted file has it: with its id, and under one of `names`."""
        inner = [child.arrow_field(names) for child in self.children]
        match self.type:
            case "struct":
                kind = pa.struct(inner)
            case "list":
                kind = pa.list_(inner[0])
            case "map":
                kind = pa.map_(inner[0].with_nullable(False), inner[1])
            case _:
                kind = _BEYOND_ROWS.get(self.kind) or arrow_type(self.column)
        name = names.get(self.id, self.name)
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(self.id)})


def root_of(schema: Json) -> IcebergField:
    """Gives a schema as a struct whose id is 0."""
    return _field(0, "", 0, {"type": "struct", **schema})


def _field(id: int, name: str, parent: int, kind: Any, about: Json | None = None) -> IcebergField:
    children: Sequence[IcebergField] = ()
    if not isinstance(kind, str):
        if kind["type"] == "struct":
            children = [_field(f["id"], f["name"], id, f["type"], f) for f in kind["fields"]]
        else:
            parts = {"list": ("element",), "map": ("key", "value")}[kind["type"]]
            children = [_field(kind[f"{part}-id"], part, id, kind[part]) for part in parts]
        kind = kind["type"]
    about = about or {}
    return IcebergField(
        id=id,
        name=name,
        parent_id=parent,
        type=kind.replace(" ", ""),
        children=tuple(children),
        default=about.get("initial-default"),
        doc=about.get("doc"),
    )


def delta_primitive(text: str) -> str:
    """Gives the Delta type that a primitive Iceberg type is served in."""
    kind, *parameters = filter(None, re.split(r"[()\[\],]", text))
    if kind == "decimal":
        return text
    if defaults := _DEFAULT_PARAMETERS.get(kind):
        return f"{kind}({', '.join([*parameters, *defaults[len(parameters) :]])})"
    if kind not in _AS_IN_DELTA:
        raise UnsupportedTable(
            f"This Iceberg table has a column of the type {kind:.40}, which this server does not "
            "know. The provider must upgrade the server."
        )
    return _AS_IN_DELTA[kind]
