"""Turns visible values into those that a recipient is shown: masked, or in a simpler type."""

import json
from collections.abc import Collection, Mapping
from copy import copy

import pyarrow as pa

from sharing_server.config.table_options import Mask
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.policy.column_names import PhysicalPath
from sharing_server.rewrite.masking import masked
from sharing_server.rewrite.shown_schema import edited
from sharing_server.rows.columns import parts_of, with_parts
from sharing_server.rows.partitions import partition_text, partition_value
from sharing_server.rows.variant_json import as_json

SIMPLER_TYPES = {"timestamp_ntz": "timestamp", "variant": "string"}
NARROW_KEYS = "narrow keys"
"""The simplified type for bytes and shorts as the keys of maps, which become integers."""


class Presentation:
    """The masks and simpler types of one schema. Its methods block."""

    def __init__(
        self,
        visible: Schema,
        is_mapped: bool,
        masks: Mapping[PhysicalPath, Mask],
        hash_key: bytes,
        simplified: Collection[str],
    ) -> None:
        """Works out the shown schema. `simplified` has those of SIMPLER_TYPES to replace."""
        columns = {column.physical_path: column for column in visible.walk()}
        self.masks = {path: mask for path, mask in masks.items() if path in columns}
        self._hash_key = hash_key
        types = {p: SIMPLER_TYPES[c.type] for p, c in columns.items() if c.type in simplified}
        if NARROW_KEYS in simplified:
            maps = (column for column in columns.values() if column.type == "map")
            keys = (key for column in maps for key in column.children[0].walk())
            types |= {key.physical_path: "integer" for key in keys if key.type in ("byte", "short")}
        types |= {path: "string" for path, mask in self.masks.items() if mask == "hash"}
        blanked = [path for path, mask in self.masks.items() if mask == "blank"]
        self.struct = edited(visible, types, nullable=blanked)
        """The JSON of `schema`."""
        self.schema = Schema(json.dumps(self.struct), is_mapped)
        self.altered = {*types, *self.masks}
        self._shown = {column.physical_path: column for column in self.schema.walk()}
        self._on_the_way = {path[: n + 1] for path in self.altered for n in range(len(path))}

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

    def partition_text(self, text: str | None, column: Column) -> str | None:
        if column.physical_path not in self.altered:
            return text
        return partition_text(self.values(pa.repeat(partition_value(text, column), 1), column)[0])
