"""Turns visible values into those that a recipient is shown: masked, renamed, or simpler."""

import json
from collections.abc import Collection, Mapping, Sequence
from copy import copy

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.config.table_options import Mask
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.field_edits import with_names
from sharing_server.policy.column_names import PhysicalPath
from sharing_server.rewrite.masking import masked
from sharing_server.rewrite.shown_schema import edited
from sharing_server.rows.columns import nulls, parts_of, with_parts
from sharing_server.rows.partitions import partition_text, partition_value
from sharing_server.rows.variant_json import as_json

SIMPLER_TYPES = {"timestamp_ntz": "timestamp", "variant": "string"}
NARROW_KEYS = "narrow keys"
"""The simplified type for bytes and shorts as the keys of maps, which become integers."""
_FROM_BEFORE_THE_COMMIT = pa.array(["delete", "update_preimage"])


class Presentation:
    """The masks, names and simpler types of one schema. Its methods block."""

    def __init__(
        self,
        visible: Schema,
        is_mapped: bool,
        masks: Mapping[PhysicalPath, Mask],
        hash_key: bytes,
        simplified: Collection[str],
        *,
        names: Mapping[PhysicalPath, str] | None = None,
        released: Collection[PhysicalPath] = (),
    ) -> None:
        """Works out the shown schema. `simplified` has those of SIMPLER_TYPES to replace.

        What has been `released` is nullable, as the files of earlier versions lack it.
        """
        columns = {column.physical_path: column for column in visible.walk()}
        self.masks = {path: mask for path, mask in masks.items() if path in columns}
        self.visible, self._hash_key = visible, hash_key
        types = {p: SIMPLER_TYPES[c.type] for p, c in columns.items() if c.type in simplified}
        if NARROW_KEYS in simplified:
            maps = (column for column in columns.values() if column.type == "map")
            keys = (key for column in maps for key in column.children[0].walk())
            types |= {key.physical_path: "integer" for key in keys if key.type in ("byte", "short")}
        types |= {path: "string" for path, mask in self.masks.items() if mask == "hash"}
        blanked = [path for path, mask in self.masks.items() if mask == "blank"]
        struct = edited(visible, types, nullable={*blanked, *released})
        typed = Schema(json.dumps(struct), is_mapped)
        self.names = {path: name for path, name in (names or {}).items() if path in columns}
        self.struct = with_names(struct, typed, self.names) if self.names else struct
        """The JSON of `schema`."""
        self.schema = Schema(json.dumps(self.struct), is_mapped) if self.names else typed
        self.altered = {*types, *self.masks}
        paths = (column.physical_path for column in typed.walk())
        self._shown = dict(zip(paths, self.schema.walk(), strict=True))
        self._on_the_way = _with_parents([*self.altered, *(path[:-1] for path in self.names)])

    def with_hash_key(self, hash_key: bytes) -> "Presentation":
        """Gives the same masks and types, for another recipient."""
        other = copy(self)
        other._hash_key = hash_key
        return other

    def shown(self, column: Column) -> Column:
        return self._shown.get(column.physical_path, column)

    def values(self, values: pa.Array, column: Column) -> pa.Array:
        """Turns a column's values into those that the recipient is shown."""
        if column.physical_path not in self._on_the_way:
            return values
        shown = self.shown(column)
        if mask := self.masks.get(column.physical_path):
            return masked(values, mask, shown, self._hash_key)
        if column.type == "variant":
            return as_json(values)
        if not column.children:
            return values.cast(arrow_type(shown))
        values, parts = parts_of(values)
        inner = [*map(self.values, parts, column.children)]
        return with_parts(values, inner, arrow_type(shown))

    def without_earlier_values(
        self, values: Sequence[pa.Array], columns: Sequence[Column], paths: Collection[PhysicalPath]
    ) -> list[pa.Array]:
        """Makes some columns null in the rows of a change file that are from before its commit.

        `values` are as they are shown, and end with the change type.
        """
        on_the_way, is_earlier = _with_parents(paths), pc.is_in(values[-1], _FROM_BEFORE_THE_COMMIT)

        def emptied(own: pa.Array, column: Column) -> pa.Array:
            if column.physical_path in paths:
                return nulls(len(own), self.shown(column))
            if column.physical_path not in on_the_way:
                return own
            own, parts = parts_of(own)
            return with_parts(own, [*map(emptied, parts, column.children)], own.type)

        return [
            pc.if_else(is_earlier, emptied(own, column), own)
            if column.physical_path in on_the_way
            else own
            for own, column in zip(values, columns, strict=True)
        ]

    def partition_text(self, text: str | None, column: Column) -> str | None:
        if column.physical_path not in self.altered:
            return text
        return partition_text(self.values(pa.repeat(partition_value(text, column), 1), column)[0])


def _with_parents(paths: Collection[PhysicalPath]) -> set[PhysicalPath]:
    return {path[: depth + 1] for path in paths for depth in range(len(path))}
