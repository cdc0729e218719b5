"""Changes single fields in the JSON of a schema, which it finds by their physical paths."""

from collections.abc import Mapping, Sequence
from typing import Any

from sharing_server.delta.schema.columns import Column, Schema

_Path = tuple[str, ...]


def with_names(
    struct: Mapping[str, Any], schema: Schema, names: Mapping[_Path, str]
) -> dict[str, Any]:
    """Gives the JSON of a schema with other names for the fields at some paths."""
    return _with_fields(struct, schema, {path: {"name": name} for path, name in names.items()})


def with_metadata(
    struct: Mapping[str, Any], schema: Schema, added: Mapping[_Path, dict[str, str]]
) -> dict[str, Any]:
    """Gives the JSON of a schema with more metadata for the fields at some paths."""
    return _with_fields(struct, schema, {path: {"metadata": more} for path, more in added.items()})


def _with_fields(
    top: Mapping[str, Any], schema: Schema, changes: Mapping[_Path, dict[str, Any]]
) -> dict[str, Any]:
    def changed(kind: Any, column: Column) -> Any:
        if column.type == "struct":
            return {"type": "struct", "fields": fields(kind, column.children)}
        if column.type in ("array", "map"):
            return kind | {
                child.name: changed(kind[child.name], child) for child in column.children
            }
        return kind

    def fields(struct: Mapping[str, Any], columns: Sequence[Column]) -> list[Any]:
        found = []
        for field, column in zip(struct["fields"], columns, strict=True):
            change = dict(changes.get(column.physical_path, {}))
            if "metadata" in change:
                change["metadata"] = field["metadata"] | change["metadata"]
            found.append(field | change | {"type": changed(field["type"], column)})
        return found

    return {"type": "struct", "fields": fields(top, schema.columns)}
