"""A destination's table as an Iceberg table of format version 2, which needs no catalog.

Its metadata is `metadata/vN.metadata.json`, and `metadata/version-hint.text` has the latest N. As
in the Iceberg door, a snapshot has no parent, and overwrites the table.
"""

import json
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.doors.iceberg import avro
from sharing_server.doors.iceberg.manifests import ManifestFile, entry_schema, manifest_list
from sharing_server.doors.iceberg.metadata import snapshot_id
from sharing_server.doors.iceberg.schemas import Json, primitive_type
from sharing_server.push.formats.format import Publication, TableLayout, number_in
from sharing_server.push.journal import DeliveredFile

_MOST_COLUMNS_WITH_BOUNDS = 32
_LONGEST_BOUND = 64
_BOUND_FORMS = {"int": "<i", "date": "<i", "long": "<q", "timestamp": "<q", "timestamptz": "<q"}
_ADDED, _DATA = avro.long(1), avro.long(0)


class IcebergLayout(TableLayout):
    """A new schema takes new field ids, as all files are then written again."""

    metadata_folder = "metadata/"

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        return pa.schema(field for _, field in self._fields)

    def statistics(self, footer: pq.FileMetaData) -> str:
        """Gives each plain column's id, count of nulls, and bounds in hexadecimal, as JSON."""
        leaves = {leaf.name: at for at, leaf in enumerate(footer.schema) if leaf.path == leaf.name}
        plain = [field for field, _ in self._fields if isinstance(field["type"], str)]
        found = []
        for field in plain[:_MOST_COLUMNS_WITH_BOUNDS]:
            groups = map(footer.row_group, range(footer.num_row_groups))
            parts = [group.column(leaves[field["name"]]).statistics for group in groups]
            if all(part and part.has_null_count for part in parts):
                bounds = _bounds([part for part in parts if part.num_values], field["type"])
                nulls = sum(part.null_count for part in parts)
                found.append([field["id"], nulls, *(each.hex() for each in bounds)])
        return json.dumps(found, separators=(",", ":"))

    @staticmethod
    def commit_name(number: int) -> str:
        return f"metadata/v{number}.metadata.json"

    def publications(self) -> list[Publication]:
        number = self.entry.commits
        return [
            Publication(self._avro_name("manifest"), lambda: self._manifest),
            Publication(self._avro_name("list"), self._manifest_list),
            Publication(self.commit_name(number), self._metadata),
            Publication("metadata/version-hint.text", lambda: b"%d" % number, is_pointer=True),
        ]

    def commit_of(self, name: str) -> int | None:
        avro_file = rf"metadata/(\d{{10}})-{self.entry.id}-(?:manifest|list)\.avro"
        return number_in(avro_file, name) or number_in(r"metadata/v(\d+)\.metadata\.json", name)

    def superseded(self) -> list[str]:
        return [each.name for each in self.publications() if not each.is_pointer]

    @cached_property
    def _fields(self) -> list[tuple[Json, pa.Field]]:
        ids = count(self.entry.first_field_id)
        return _struct_fields(self.schema.schema.columns, ids)

    @cached_property
    def _schema(self) -> Json:
        fields = [field for field, _ in self._fields]
        return {"type": "struct", "schema-id": self.entry.schema_id, "fields": fields}

    def _avro_name(self, kind: str) -> str:
        return f"metadata/{self.entry.commits:010}-{self.entry.id}-{kind}.avro"

    @cached_property
    def _manifest(self) -> bytes:
        notes = {
            "schema": json.dumps(self._schema),
            "schema-id": str(self.entry.schema_id),
            "partition-spec": "[]",
            "partition-spec-id": "0",
            "format-version": "2",
            "content": "data",
        }
        records = [*map(self._manifest_entry, self.entry.live_files())]
        return avro.container(entry_schema(()), notes, len(records), b"".join(records))

    def _manifest_entry(self, file: DeliveredFile) -> bytes:
        stats = json.loads(file.stats)
        bounded = [each for each in stats if len(each) > 2]
        return b"".join(
            [
                _ADDED + avro.NULL * 3 + _DATA,
                avro.sized(f"{self.location}/{file.name}".encode()),
                avro.sized(b"PARQUET"),
                avro.long(file.rows) + avro.long(file.size),
                _by_column({id: avro.long(file.rows) for id, *_ in stats}),
                _by_column({id: avro.long(nulls) for id, nulls, *_ in stats}),
                _by_column({id: avro.sized(bytes.fromhex(low)) for id, _, low, _ in bounded}),
                _by_column({id: avro.sized(bytes.fromhex(high)) for id, _, _, high in bounded}),
            ]
        )

    def _manifest_list(self) -> bytes:
        files, number = self.entry.live_files(), self.entry.commits
        rows, no_partitions = sum(file.rows for file in files), avro.NOT_NULL + avro.END
        about = ManifestFile("", len(self._manifest), len(files), rows, no_partitions)
        manifests = [(f"{self.location}/{self._avro_name('manifest')}", about)] if files else []
        return manifest_list(manifests, 0, snapshot_id(number), number)

    def _metadata(self) -> bytes:
        entry, commit, files = self.entry, self.entry.commit, self.entry.live_files()
        assert commit
        when = {"snapshot-id": snapshot_id(commit.number), "timestamp-ms": commit.time_ms}
        snapshot = when | {
            "sequence-number": commit.number,
            "schema-id": entry.schema_id,
            "manifest-list": f"{self.location}/{self._avro_name('list')}",
            "summary": {
                "operation": "overwrite",
                "source-version": str(commit.version),
                "total-records": str(sum(file.rows for file in files)),
                "total-data-files": str(len(files)),
            },
        }
        metadata = {
            "format-version": 2,
            "table-uuid": str(UUID(entry.id)),
            "properties": {"sharing-server.commit": commit.stamp},
            "location": self.location,
            "last-sequence-number": commit.number,
            "last-updated-ms": commit.time_ms,
            "last-column-id": entry.first_field_id + len([*self.schema.schema.walk()]) - 1,
            "schemas": [self._schema],
            "current-schema-id": entry.schema_id,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "default-spec-id": 0,
            "last-partition-id": 999,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "current-snapshot-id": when["snapshot-id"],
            "refs": {"main": {"snapshot-id": when["snapshot-id"], "type": "branch"}},
            "snapshots": [snapshot],
            "snapshot-log": [when],
            "metadata-log": [],
        }
        return json.dumps(metadata).encode()


def _struct_fields(columns: tuple[Column, ...], ids: Iterator[int]) -> list[tuple[Json, pa.Field]]:
    fields = []
    for column in columns:
        id, kind, field = _typed(column, column.name, ids)
        fields.append(({"id": id, "name": column.name, "required": False, "type": kind}, field))
    return fields


def _typed(column: Column, name: str, ids: Iterator[int]) -> tuple[int, Json | str, pa.Field]:
    """Gives a column the next field id, and gives that with its Iceberg type and Arrow field."""
    id = next(ids)
    kind: Json | str
    if column.type == "struct":
        fields = _struct_fields(column.children, ids)
        kind = {"type": "struct", "fields": [field for field, _ in fields]}
        arrow = pa.struct(field for _, field in fields)
    elif column.children:
        parts = ("element",) if column.type == "array" else ("key", "value")
        kind = {"type": "list" if column.type == "array" else "map", f"{parts[-1]}-required": False}
        inner = []
        for part, child in zip(parts, column.children, strict=True):
            kind[f"{part}-id"], kind[part], field = _typed(child, part, ids)
            inner.append(field.with_nullable(part != "key"))
        arrow = pa.list_(*inner) if column.type == "array" else pa.map_(*inner)
    else:
        kind = primitive_type(column)
        arrow = pa.int32() if kind == "int" else arrow_type(column)
    return id, kind, pa.field(name, arrow, metadata={"PARQUET:field_id": str(id)})


def _bounds(parts: list[pq.Statistics], kind: str) -> tuple[bytes, ...]:
    """Gives a column's exact bounds in "Binary single-value serialization", or none."""
    if not (parts and all(part.has_min_max for part in parts)):
        return ()
    ends = min(part.min_raw for part in parts), max(part.max_raw for part in parts)
    if kind in _BOUND_FORMS:
        return tuple(struct.pack(_BOUND_FORMS[kind], end) for end in ends)
    is_short_text = kind == "string" and all(len(e) <= _LONGEST_BOUND and e.isascii() for e in ends)
    return ends if is_short_text else ()


def _by_column(values: dict[int, bytes]) -> bytes:
    pairs = b"".join(avro.long(id) + value for id, value in values.items())
    return avro.NOT_NULL + (avro.long(len(values)) + pairs if values else b"") + avro.END
