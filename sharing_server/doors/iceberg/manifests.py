"""Encodes manifests and manifest lists (Iceberg specification, "Manifests"). All here blocks.

An entry inherits its snapshot and sequence numbers from the list, so a manifest stays the same for
as long as its files do.
"""

import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.portable_bounds import ColumnBounds
from sharing_server.doors.iceberg import avro
from sharing_server.doors.iceberg.avro import END, NOT_NULL, NULL
from sharing_server.doors.iceberg.schemas import IcebergSchema, Json, primitive_type
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.partitions import partition_value
from sharing_server.scan.engines.files import EngineBatch
from sharing_server.text_columns import concatenated, join, null_unless

_ADDED, _DATA = avro.long(1), avro.long(0)
_A_BLOCK_OF_ONE = avro.long(1)
_TIME = {"type": "long", "logicalType": "timestamp-micros"}
_AVRO_TYPES: dict[str, Any] = {
    "binary": "bytes",
    "date": {"type": "int", "logicalType": "date"},
    "timestamptz": _TIME | {"adjust-to-utc": True},
    "timestamp": _TIME | {"adjust-to-utc": False},
}


@dataclass(frozen=True)
class ManifestFile:
    """What a manifest list says of a manifest, and a digest of its bytes."""

    digest: str
    length: int
    files: int
    rows: int
    summaries: bytes
    """The bounds of each partition column's values, as the list's field `partitions`."""


class ManifestWriter:
    """Encodes the manifests of one table under one schema."""

    def __init__(self, schema: IcebergSchema, data_folder: str, with_bounds: bool) -> None:
        self._schema, self._folder, self._with_bounds = schema, data_folder, with_bounds
        self._value = cache(self._encoded_value)

    def manifest(self, batch: EngineBatch) -> bytes:
        files, bounds = batch.files, batch.bounds if self._with_bounds else []
        ids = [avro.long(self._schema.ids[each.column.name,]) for each in bounds]

        def entries(values: Sequence[pa.Array], *more: pa.Array) -> list[avro.Part]:
            pairs = (
                avro.joined(_A_BLOCK_OF_ONE + id, each)
                for id, each in zip(ids, values, strict=True)
            )
            return [NOT_NULL, *pairs, *more, END]

        all_null = self._counts_of_null_partitions(batch)
        records = avro.joined(
            _ADDED + NULL * 3 + _DATA,
            avro.sized_values(join(self._folder, files["name"])),
            avro.sized(b"PARQUET"),
            self._partitions(files),
            avro.longs(batch.records),
            avro.longs(files["size"]),
            *(NOT_NULL, *all_null, END),
            *entries([avro.longs(_if_zero(each.null_count)) for each in bounds], *all_null),
            *entries([_bound(each.low, each) for each in bounds]),
            *entries([_bound(each.high, each) for each in bounds]),
            skip_nulls=True,
        )
        schema = self._schema
        notes = {
            "schema": json.dumps(schema.json),
            "schema-id": str(schema.json["schema-id"]),
            "partition-spec": json.dumps(schema.partition_fields),
            "partition-spec-id": str(schema.spec_id),
            "format-version": "2",
            "content": "data",
        }
        content = concatenated(records).to_pybytes()
        return avro.container(entry_schema(_partition_fields(schema)), notes, len(records), content)

    def summaries(self, files: FileBatch) -> bytes:
        """Encodes what a manifest list says of a manifest's partition values. Trino needs that."""
        partitions, indices = files.partition_values()
        used = [partitions[index] for index in pc.unique(indices).to_pylist()]
        records = []
        for column in self._schema.partition_columns:
            texts = {values.get(column.name) for values in used}
            values = pa.concat_arrays([pa.repeat(partition_value(t, column), 1) for t in texts])
            ordered = values.drop_null().sort()
            bounds = NULL * 2
            if len(ordered):
                ends = (_serialised(ordered[at], column) for at in (0, -1))
                bounds = b"".join(NOT_NULL + avro.sized(each) for each in ends)
            has_nulls, has_nan = bytes([values.null_count > 0]), NOT_NULL + b"\0"
            records.append(has_nulls + has_nan + bounds)
        block = avro.long(len(records)) + b"".join(records) if records else b""
        return NOT_NULL + block + END

    def _counts_of_null_partitions(self, batch: EngineBatch) -> list[pa.Array]:
        """Encodes, for each partition column, the row count of the files in which it is null.

        Iceberg's Java library takes a null partition for less than any value. Only these counts
        keep its rows from passing a filter such as `p < 5`.
        """
        partitions, indices = batch.files.partition_values()
        counts, entries = avro.longs(batch.records), []
        for index, column in enumerate(self._schema.partition_columns):
            with reporting_file_faults("a partition value"):
                nulls = [self._value(index, each.get(column.name)) == NULL for each in partitions]
            key = _A_BLOCK_OF_ONE + avro.long(self._schema.ids[column.name,])
            entries.append(avro.joined(key, null_unless(pa.array(nulls).take(indices), counts)))
        return entries

    def _partitions(self, files: FileBatch) -> pa.Array:
        partitions, indices = files.partition_values()
        names = [column.name for column in self._schema.partition_columns]
        with reporting_file_faults("a partition value"):
            records = [
                b"".join([self._value(index, values.get(name)) for index, name in enumerate(names)])
                for values in partitions
            ]
        return pa.array(records, pa.binary()).take(indices)

    def _encoded_value(self, index: int, text: str | None) -> bytes:
        column = self._schema.partition_columns[index]
        if not (value := partition_value(text, column)).is_valid:
            return NULL
        match primitive_type(column).partition("(")[0]:
            case "string" | "binary":
                return NOT_NULL + avro.sized(value.as_buffer().to_pybytes())
            case "boolean":
                return NOT_NULL + bytes([value.as_py()])
            case "decimal":
                little_endian: bytes = pa.repeat(value, 1).buffers()[1].to_pybytes()
                return NOT_NULL + little_endian[: _decimal_size(column)][::-1]
            case "int" | "long":
                return NOT_NULL + avro.long(value.as_py())
        return NOT_NULL + avro.long(value.value)


def manifest_list(
    manifests: Sequence[tuple[str, ManifestFile]],
    spec_id: int,
    snapshot_id: int,
    sequence: int,
) -> bytes:
    """Encodes a snapshot's manifest list. `manifests` has each manifest after its location."""
    records = b"".join(
        avro.sized(path.encode())
        + b"".join(map(avro.long, (each.length, spec_id, 0, sequence, sequence, snapshot_id)))
        + b"".join(map(avro.long, (each.files, 0, 0, each.rows, 0, 0)))
        + each.summaries
        for path, each in manifests
    )
    notes = {
        "snapshot-id": str(snapshot_id),
        "sequence-number": str(sequence),
        "format-version": "2",
    }
    return avro.container(_LIST_SCHEMA, notes, len(manifests), records)


def _serialised(value: pa.Scalar, column: Column) -> bytes:
    """Gives a value as the specification's "Binary single-value serialization" has it."""
    match primitive_type(column).partition("(")[0]:
        case "string" | "binary":
            return bytes(value.as_buffer())
        case "boolean":
            return bytes([value.as_py()])
        case "decimal":
            unscaled = int.from_bytes(pa.repeat(value, 1).buffers()[1][:16], "little", signed=True)
            return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True)
        case "int" | "long" as kind:
            return struct.pack("<i" if kind == "int" else "<q", value.as_py())
    return struct.pack("<i" if column.type == "date" else "<q", value.value)


def _if_zero(counts: pa.Array) -> pa.Array:
    """Keeps only the counts of 0, as engines answer `count(column)` from the others."""
    return null_unless(pc.equal(counts, 0), counts)


def _bound(values: pa.Array, bounds: ColumnBounds) -> pa.Array:
    """Encodes a column's lower or upper bounds. Numbers are little-endian, as Arrow has them."""
    if bounds.column.type == "string":
        return avro.sized_values(values)
    values = values.cast(pa.int32()) if values.type.bit_width < 32 else values
    width = values.type.bit_width // 8
    return avro.joined(avro.long(width), values.view(pa.binary(width)).cast(pa.binary()))


def _decimal_size(column: Column) -> int:
    return int((10 ** arrow_type(column).precision - 1).bit_length()) // 8 + 1


def _field(id: int, name: str, kind: Any) -> Json:
    return {"name": name, "type": kind, "field-id": id}


def _optional(id: int, name: str, kind: Any) -> Json:
    return _field(id, name, ["null", kind]) | {"default": None}


def _record(name: str, *fields: Json) -> Json:
    return {"type": "record", "name": name, "fields": list(fields)}


def _by_column(id: int, name: str, key_id: int, kind: str) -> Json:
    pair = _record(
        f"k{key_id}_v{key_id + 1}", _field(key_id, "key", "int"), _field(key_id + 1, "value", kind)
    )
    return _optional(id, name, {"type": "array", "items": pair, "logicalType": "map"})


def _avro_type(column: Column, index: int) -> Any:
    if column.type != "decimal":
        name = primitive_type(column)
        return _AVRO_TYPES.get(name, name)
    kind = arrow_type(column)
    fixed = {"type": "fixed", "name": f"decimal_{index}", "size": _decimal_size(column)}
    return fixed | {"logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}


def _partition_fields(schema: IcebergSchema) -> list[Json]:
    return [
        # A column's own name need not be one that Avro allows.
        _optional(field["field-id"], f"p{index}", _avro_type(column, index))
        for index, (field, column) in enumerate(
            zip(schema.partition_fields, schema.partition_columns, strict=True)
        )
    ]


def entry_schema(partition: Sequence[Json]) -> Json:
    """Gives the Avro schema of a manifest's entries, with some fields for their partitions."""
    data_file = _record(
        "r2",
        _field(134, "content", "int"),
        _field(100, "file_path", "string"),
        _field(101, "file_format", "string"),
        _field(102, "partition", _record("r102", *partition)),
        _field(103, "record_count", "long"),
        _field(104, "file_size_in_bytes", "long"),
        _by_column(109, "value_counts", 119, "long"),
        _by_column(110, "null_value_counts", 121, "long"),
        _by_column(125, "lower_bounds", 126, "bytes"),
        _by_column(128, "upper_bounds", 129, "bytes"),
    )
    return _record(
        "manifest_entry",
        _field(0, "status", "int"),
        _optional(1, "snapshot_id", "long"),
        _optional(3, "sequence_number", "long"),
        _optional(4, "file_sequence_number", "long"),
        _field(2, "data_file", data_file),
    )


_SUMMARY = _record(
    "r508",
    _field(509, "contains_null", "boolean"),
    _optional(518, "contains_nan", "boolean"),
    _optional(510, "lower_bound", "bytes"),
    _optional(511, "upper_bound", "bytes"),
)
_LIST_SCHEMA = _record(
    "manifest_file",
    _field(500, "manifest_path", "string"),
    _field(501, "manifest_length", "long"),
    _field(502, "partition_spec_id", "int"),
    _field(517, "content", "int"),
    _field(515, "sequence_number", "long"),
    _field(516, "min_sequence_number", "long"),
    _field(503, "added_snapshot_id", "long"),
    _field(504, "added_files_count", "int"),
    _field(505, "existing_files_count", "int"),
    _field(506, "deleted_files_count", "int"),
    _field(512, "added_rows_count", "long"),
    _field(513, "existing_rows_count", "long"),
    _field(514, "deleted_rows_count", "long"),
    _optional(507, "partitions", {"type": "array", "items": _SUMMARY, "element-id": 508}),
)
