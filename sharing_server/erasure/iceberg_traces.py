"""Finds sought values in Iceberg's bounds and partition values, as in a Delta log's. Blocks."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from sharing_server.delta.schema.columns import Column
from sharing_server.derived.iceberg.fields import IcebergField, root_of
from sharing_server.derived.iceberg.metadata import Json, TableMetadata
from sharing_server.erasure import log_traces
from sharing_server.erasure.cut_bounds import CutBounds
from sharing_server.policy.row_filter import RowTest
from sharing_server.rows.raw_values import date_text, time_text

_ById = Mapping[int, Any]
"""One value for each of some fields: serialized as a bound is, or as Avro or a path has it."""

_BOUNDS_AT_ONCE = 2000
_LITTLE_ENDIAN = ("boolean", "int", "long", "date", "time", "timestamp", "timestamptz")


class IcebergTraces:
    """The search of one table's manifests. Without its metadata, each goes by its own header."""

    def __init__(
        self, tests: Sequence[RowTest], cut: CutBounds, metadata: TableMetadata | None
    ) -> None:
        self._tests, self._cut = tests, cut
        self._schemas = metadata.schemas[::-1] if metadata else []
        self._specs = metadata.specs if metadata else {}

    def are_in_avro(self, content: bytes) -> bool:
        """Searches a manifest or a manifest list. Any other Avro file has none."""
        # It needs the extra `iceberg`.
        from sharing_server.derived.iceberg.avro import header_of, records_in

        header = header_of(content)
        if "partition-spec" in header:
            spec, schema = (orjson.loads(header[key]) for key in ("partition-spec", "schema"))
            files = (record["data_file"] for record in records_in(content))
            return self._meet((each for file in files for each in _of_file(file, spec)), schema)
        return self._meet(each for row in records_in(content) for each in self._of_manifest(row))

    def are_in_folders(self, partitions: Sequence[Mapping[str, str | None]]) -> bool:
        """Searches folders' values. They go by their partition fields' names, not the columns'."""
        return self._meet(
            each
            for spec in self._specs.values()
            for named in partitions
            for each in _of_partition(spec, [named.get(field["name"]) for field in spec])
        )

    def _of_manifest(self, row: Json) -> Iterator[_ById]:
        spec = self._specs.get(row.get("partition_spec_id", -1), ())
        for side in ("lower_bound", "upper_bound") if spec else ():
            yield from _of_partition(spec, [each[side] for each in row.get("partitions") or ()])

    def _meet(self, bounds: Iterator[_ById], *own_schema: Json) -> bool:
        fields = _IcebergFields([*own_schema, *self._schemas])
        while some := [*islice(bounds, _BOUNDS_AT_ONCE)]:
            for test in self._tests:
                logged = [fields.as_logged(each, test.inputs) for each in some]
                if log_traces.meets(logged, test, self._cut):
                    return True
        return False


def _of_file(file: Json, spec: Sequence[Json]) -> Iterator[_ById]:
    for partition in _of_partition(spec, file["partition"].values()):
        for side in ("lower_bounds", "upper_bounds"):
            yield {**(file.get(side) or {}), **partition}


def _of_partition(spec: Sequence[Json], values: Iterable[Any]) -> Iterator[_ById]:
    """Yields the columns' own values in a partition, and then those with any that were derived."""
    own, derived = {}, {}
    for field, value in zip(spec, values, strict=False):
        if field["transform"] == "identity":
            own[field["source-id"]] = value
        elif kind := re.match("day|truncate", field["transform"]):
            derived[field["source-id"]] = _Derived(kind[0], value)
    yield own
    if derived:
        yield derived | own


class _Derived(NamedTuple):
    """A partition value that is a date's own `day`, or a text's beginning."""

    transform: str
    value: Any


class _IcebergFields:
    """The fields of some schemas, of which the first counts most."""

    def __init__(self, schemas: Sequence[Json]) -> None:
        self._by_id: dict[int, IcebergField] = {}
        self._ids: dict[tuple[str, ...], dict[int, None]] = {}
        for schema in schemas:
            self._note(root_of(schema), ())

    def _note(self, parent: IcebergField, path: tuple[str, ...]) -> None:
        for field in parent.children:
            self._by_id.setdefault(field.id, field)
            self._ids.setdefault(own := (*path, field.name.lower()), {})[field.id] = None
            self._note(field, own)

    def as_logged(self, values: _ById, columns: Sequence[Column], *path: str) -> Json:
        """Gives some columns' values as a Delta log has them. Each goes by its id, or its name."""
        logged: dict[str, Any] = {}
        for column in columns:
            own = (*path, column.name.lower())
            ids = (column.field_id, *self._ids.get(own, ()))
            if column.children:
                logged[column.physical_name] = self.as_logged(values, column.children, *own)
            elif id := next((id for id in ids if id in values and id in self._by_id), None):
                logged[column.physical_name] = _text(values[id], self._by_id[id])
        return logged


def _text(value: Any, field: IcebergField) -> str | None:
    kind = field.kind
    if isinstance(value, _Derived):
        is_telling = kind == "date" if value.transform == "day" else kind in ("string", "binary")
        value = value.value if is_telling else None
    if isinstance(value, bytes):
        value = _deserialized(value, kind)
    if value is None or isinstance(value, str):
        return value
    match kind:
        case "boolean":
            return "true" if value else "false"
        case "date":
            return date_text(value)
        case "time":
            return time_text(value).partition("T")[2]
        case "timestamp" | "timestamptz":
            return time_text(value)
        case "decimal":
            scale = field.type.rstrip(")").rpartition(",")[2]
            return format(Decimal(f"{value}e-{scale}"), "f")
    return str(value)


def _deserialized(data: bytes, kind: str) -> object:
    """Reads a bound ("Binary single-value serialization")."""
    if kind in _LITTLE_ENDIAN:
        return int.from_bytes(data, "little", signed=True)
    match kind:
        case "float" | "double":
            return struct.unpack("<f" if len(data) == 4 else "<d", data)[0]
        case "decimal":
            return int.from_bytes(data, signed=True)
        case "uuid":
            return str(UUID(bytes=data))
    return data.decode(errors="replace")
