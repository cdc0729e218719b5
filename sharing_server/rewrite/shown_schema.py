"""Edits a `schemaString` into the one that a recipient is shown."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.field_edits import with_names
from sharing_server.policy.column_names import PhysicalPath


def edited(
    schema: Schema,
    types: Mapping[PhysicalPath, str | None],
    nullable: Collection[PhysicalPath] = (),
) -> dict[str, Any]:
    """Gives the schema's JSON with other types at some paths, where None leaves the column out.

    A struct that is left without fields goes too, with any array or map that holds it.
    """

    def fields(struct: Mapping[str, Any], columns: Sequence[Column]) -> list[Any]:
        kept = []
        for field, column in zip(struct["fields"], columns, strict=True):
            if kind := type_of(field["type"], column):
                nulls = {"nullable": True} if column.physical_path in nullable else {}
                kept.append(field | {"type": kind} | nulls)
        return kept

    def type_of(kind: Any, column: Column) -> Any:
        if column.physical_path in types:
            return types[column.physical_path]
        if column.type == "struct":
            inner = fields(kind, column.children)
            return inner and {"type": "struct", "fields": inner}
        if column.type in ("array", "map"):
            parts = {child.name: type_of(kind[child.name], child) for child in column.children}
            return all(parts.values()) and kind | parts
        return kind

    return {"type": "struct", "fields": fields(json.loads(schema.text), schema.columns)}


def under_physical_names(schema: Schema) -> dict[str, Any]:
    """Gives the schema's JSON, with each field called what the table's files call it."""
    names = {column.physical_path: column.physical_name for column in schema.walk()}
    return with_names(json.loads(schema.text), schema, names)


def bare(kind: Any) -> Any:
    """Strips fields' metadata to the comment. The rest is mapping, or can name any column."""
    if isinstance(kind, list):
        return [bare(field) for field in kind]
    if not isinstance(kind, dict):
        return kind
    stripped = {key: bare(value) for key, value in kind.items() if key != "metadata"}
    if "name" in kind:
        comment = (kind.get("metadata") or {}).get("comment")
        stripped["metadata"] = {} if comment is None else {"comment": comment}
    return stripped
