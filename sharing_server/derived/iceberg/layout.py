"""Works out the Delta schema of an Iceberg table, and how its files' columns are to be found.

Iceberg finds columns by their ids. As long as none has been renamed or dropped, names do as well,
and every client can read the files as they are. From then on the table is mapped by id.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any

import orjson

from sharing_server.derived.commits import TableShape
from sharing_server.derived.iceberg.fields import (
    WRITTEN_AS_TEXT,
    IcebergField,
    delta_primitive,
    root_of,
)
from sharing_server.derived.iceberg.metadata import Json, Step, TableMetadata
from sharing_server.errors import UnsupportedTable

# Writers spell any other name differently in their files, as Avro demands.
_KEPT_IN_FILES = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PARTITION_TYPES = ("string", "int", "long", "date", "boolean")
_PROMOTIONS = {
    ("int", "long"),
    ("float", "double"),
    ("date", "timestamp"),
    ("date", "timestamp_ns"),
}
_PART_KEYS = {"element": "elementType", "key": "keyType", "value": "valueType"}


class Layout:
    """The columns and partitions of one version, given those of the version before it."""

    def __init__(
        self,
        metadata: TableMetadata,
        step: Step,
        earlier: Json | None,
        unpartitioned: Collection[int] = (),
    ) -> None:
        """Takes the `state` of the version before, and the ids that cannot be partitions."""
        self._metadata, self._earlier = metadata, earlier
        self.root = root_of(step.schema)
        self.fields = {field.id: field for field in self.root.walk() if field.id}
        self._history = [f for schema in step.schemas for f in root_of(schema).walk() if f.id]
        self._seen: dict[int, list[Any]] = {
            int(id): about for id, about in (earlier["columns"] if earlier else {}).items()
        }
        """For each id that the log has had: its parent, its physical name and its first type."""
        self._bearers: dict[tuple[int, str], set[int]] = defaultdict(set)
        """The ids that have borne each name in lower case, under each parent."""
        for field in self._history:
            self._bearers[field.parent_id, field.name.lower()].add(field.id)
        for id, (parent, name, _) in self._seen.items():
            self._bearers[parent, name.lower()].add(id)
        self._require_distinct_names()
        self.is_mapped = self._needs_mapping()
        self._note_new_columns()
        self.physical_names = {id: self._seen[id][1] for id in self.fields}
        self.partitions = self._partitions(unpartitioned)

    @cached_property
    def state(self) -> Json:
        """What the next version's layout needs to know, for a commit to record."""
        mapping = orjson.dumps(self._metadata.name_mapping)
        return {
            "isMapped": self.is_mapped,
            "columns": {str(id): about for id, about in self._seen.items()},
            "current": sorted(self.fields),
            "partitions": [field.id for field in self.partitions],
            "nameMapping": sha256(mapping).hexdigest()[:16],
        }

    @cached_property
    def shape(self) -> TableShape:
        properties = {"delta.enableDeletionVectors": "true"}
        if self.is_mapped:
            # Ids that are missing below the highest show that files may hold dropped columns.
            highest = max(*self._seen, *(field.id for field in self._history))
            if not self._metadata.has_every_schema:
                highest = max(highest, self._metadata.last_column_id)
            properties["delta.columnMapping.mode"] = "id"
            properties["delta.columnMapping.maxColumnId"] = str(highest)
        return TableShape(self._type(self.root), [f.name for f in self.partitions], properties)

    def is_widened(self, field: IcebergField) -> bool:
        first_type: str = self._seen[field.id][2]
        return first_type != field.type

    @cached_property
    def converts_every_file(self) -> bool:
        return any(field.kind in (*WRITTEN_AS_TEXT, "fixed") for field in self.fields.values())

    @cached_property
    def needs_every_footer(self) -> bool:
        """Whether the metadata gives reason to think that some files need to be converted."""
        is_name_taken = (
            len(self._bearers[field.parent_id, self.physical_names[id].lower()]) > 1
            for id, field in self.fields.items()
        )
        return (
            self.converts_every_file
            or self._metadata.name_mapping is not None
            or any(f.default is not None or f.kind == "variant" for f in self.fields.values())
            or any(is_name_taken)
        )

    @cached_property
    def outdates_files(self) -> bool:
        """Whether files that were logged under the layout before may be wrong under this one."""
        if (earlier := self._earlier) is None:
            return False
        new = [self.fields[id] for id in self.fields.keys() - set(earlier["current"])]
        is_mapping_new = (earlier["isMapped"], earlier["nameMapping"]) != (
            self.is_mapped,
            self.state["nameMapping"],
        )
        return (
            self.is_repartitioned
            or any(f.default is not None or str(f.id) in earlier["columns"] for f in new)
            or (is_mapping_new and self._metadata.name_mapping is not None)
        )

    @property
    def is_repartitioned(self) -> bool:
        return bool(self._earlier and self._earlier["partitions"] != self.state["partitions"])

    def _needs_mapping(self) -> bool:
        # Expired schemas may hide a rename. With a name mapping, every footer is read anyway.
        may_hide_renames = not self._metadata.has_every_schema and not self._metadata.name_mapping
        if self._earlier["isMapped"] if self._earlier else may_hide_renames:
            return True
        names = [(field.id, field.name) for field in self._history]
        names += [(id, name) for id, (_, name, _) in self._seen.items()]
        return not all(
            id in self.fields and self.fields[id].name == name and _KEPT_IN_FILES.fullmatch(name)
            for id, name in names
        )

    def _note_new_columns(self) -> None:
        first_types: dict[int, str] = {}
        for field in self._history:
            if field.id in self.fields and _may_become(field.type, self.fields[field.id].type):
                first_types.setdefault(field.id, field.type)
        for id, field in self.fields.items():
            if id not in self._seen:
                is_own = self._bearers[field.parent_id, field.name.lower()] == {id}
                is_usable = is_own and _KEPT_IN_FILES.fullmatch(field.name)
                name = field.name if is_usable else f"col-{id}"
                self._seen[id] = [field.parent_id, name, first_types.get(id, field.type)]
            elif not _may_become(self._seen[id][2], field.type):  # As when a table is replaced.
                self._seen[id] = [*self._seen[id][:2], field.type]

    def _partitions(self, unpartitioned: Collection[int]) -> list[IcebergField]:
        """Chooses the columns that every file has one value of. Later there can only be fewer."""
        metadata = self._metadata
        ids = self._earlier["partitions"] if self._earlier else None
        if ids is None:
            ids = list(metadata.identity_positions(metadata.default_spec_id))
        fields = (self.fields.get(id) for id in ids if id not in unpartitioned)
        chosen = [f for f in fields if f and not f.parent_id and f.type in _PARTITION_TYPES]
        return chosen[: len(self.root.children) - 1]  # Delta needs one column that is stored.

    def _require_distinct_names(self) -> None:
        names = [(field.parent_id, field.name.lower()) for field in self.fields.values()]
        if len(set(names)) < len(names):
            raise UnsupportedTable(
                "This Iceberg table has columns whose names differ only in case, which Delta does "
                "not allow. The provider must rename one."
            )

    def _type(self, field: IcebergField) -> Any:
        if field.type == "struct":
            return {"type": "struct", "fields": [*map(self._struct_field, field.children)]}
        parts = {_PART_KEYS[child.name]: self._type(child) for child in field.children}
        if field.type == "list":
            return {"type": "array", **parts, "containsNull": True}
        if field.type == "map":
            return {"type": "map", **parts, "valueContainsNull": True}
        return delta_primitive(field.type)

    def _struct_field(self, field: IcebergField) -> Json:
        about: dict[str, Any] = {"comment": field.doc} if field.doc else {}
        if self.is_mapped:
            about["delta.columnMapping.id"] = field.id
            about["delta.columnMapping.physicalName"] = self.physical_names[field.id]
        if changes := list(self._type_changes(field, ())):
            about["delta.typeChanges"] = changes
        return {"name": field.name, "type": self._type(field), "nullable": True, "metadata": about}

    def _type_changes(self, field: IcebergField, path: tuple[str, ...]) -> Iterator[Json]:
        """Yields a field's promotions (Delta protocol, "Type Change Metadata")."""
        if field.type in ("list", "map"):
            for child in field.children:
                yield from self._type_changes(child, (*path, child.name))
        elif field.type != "struct" and self.is_widened(field):
            first, now = delta_primitive(self._seen[field.id][2]), delta_primitive(field.type)
            yield {"fromType": first, "toType": now} | (
                {"fieldPath": ".".join(path)} if path else {}
            )


def _may_become(earlier: str, later: str) -> bool:
    """Whether files with a column of one type stay valid under another ("Schema Evolution")."""
    decimals = [re.fullmatch(r"decimal\((\d+),(\d+)\)", kind) for kind in (earlier, later)]
    if decimals[0] and decimals[1]:
        return decimals[0][2] == decimals[1][2] and int(decimals[0][1]) <= int(decimals[1][1])
    return earlier == later or (earlier, later) in _PROMOTIONS
