"""A table's columns, under the names that users see and the names that files use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from sharing_server.memos import HasMemos

MASK_ID = "sharing.maskId"
"""The key of a field's metadata whose value changes when its values are masked in another way."""

_PARTS = {"array": ("elementType",), "map": ("keyType", "valueType")}


@dataclass(frozen=True)
class Column:
    """A field of the schema, or the element, key, value or stored type of one."""

    name: str
    physical_path: tuple[str, ...]
    """The name in data files, statistics and partition values, after those of its parents."""
    type: str
    """A primitive's name without parameters, or struct, array, map or udt."""
    parameters: str = ""
    children: tuple["Column", ...] = ()
    widened: bool = False
    field_id: int | None = None
    compares_oddly: bool = False
    """Whether it is a collated or padded string, which does not sort by its bytes."""

    @property
    def physical_name(self) -> str:
        return self.physical_path[-1]

    @property
    def type_text(self) -> str:
        """The column's type for people, such as decimal(10,2) or array<string>."""
        if self.type == "struct":
            return f"struct<{', '.join(f'{c.name}: {c.type_text}' for c in self.children)}>"
        if self.children:
            return f"{self.type}<{', '.join(child.type_text for child in self.children)}>"
        return f"{self.type}({self.parameters}" if self.parameters else self.type

    def walk(self) -> Iterator["Column"]:
        """Yields this column, and then all that are nested in it."""
        yield self
        for child in self.children:
            yield from child.walk()


class Schema(HasMemos):
    """A parsed `schemaString`."""

    def __init__(self, text: str, mapped: bool) -> None:
        self.text = text
        self.columns = _fields(orjson.loads(text), (), mapped)

    def walk(self) -> Iterator[Column]:
        """Yields every column at any depth, parents first."""
        for column in self.columns:
            yield from column.walk()

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset(column.type for column in self.walk())

    @property
    def nbytes(self) -> int:
        return 8 * len(self.text)

    def find(self, path: Sequence[str]) -> Column | None:
        """Looks a column up by its logical names, in any case, through structs only."""
        found, candidates = None, self.columns
        for name in path:
            found = next((c for c in candidates if c.name.lower() == name.lower()), None)
            if found is None:
                return None
            candidates = found.children if found.type == "struct" else ()
        return found


def _fields(struct: Mapping[str, Any], parent: tuple[str, ...], mapped: bool) -> tuple[Column, ...]:
    return tuple(
        _column(field["name"], field["type"], field.get("metadata") or {}, parent, mapped)
        for field in struct["fields"]
    )


def _column(
    name: str, kind: Any, metadata: Mapping[str, Any], parent: tuple[str, ...], mapped: bool
) -> Column:
    path = (*parent, metadata.get("delta.columnMapping.physicalName", name) if mapped else name)
    field_id = metadata.get("delta.columnMapping.id") if mapped else None
    if not (isinstance(name, str) and isinstance(path[-1], str)):
        raise ValueError("a column's name is not a string")
    if not isinstance(field_id, int | None):
        raise ValueError("a column's mapping id is not a whole number")
    children: tuple[Column, ...] = ()
    if not isinstance(kind, str):
        if kind["type"] == "struct":
            children = _fields(kind, path, mapped)
        elif kind["type"] == "udt" and "sqlType" in kind:  # Mapping does not reach into one.
            children = (_column("sqlType", kind["sqlType"], {}, path, mapped=False),)
        else:
            parts = _PARTS.get(kind["type"], ())
            children = tuple(_column(part, kind[part], {}, path, mapped) for part in parts)
        kind = kind["type"]
    elif kind.partition("(")[0] in ("struct", *_PARTS):
        raise ValueError("a nested column does not say what it holds")
    padded = metadata.get("__CHAR_VARCHAR_TYPE_STRING", "").lower().startswith("char")
    return Column(
        name=name,
        physical_path=path,
        type=kind.partition("(")[0],
        parameters=kind.partition("(")[2].replace(" ", ""),
        children=children,
        widened=bool(metadata.get("delta.typeChanges")),
        field_id=field_id,
        compares_oddly=padded or "__COLLATIONS" in metadata,
    )
