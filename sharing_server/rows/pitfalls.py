"""Finds in a data file's footer what other engines would misread, often without an error."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.parquet.opening import noted_arrow_schema
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.rows.columns import is_stored_plainly
from sharing_server.rows.data_file import CHANGE_TYPE

LEFT_BY_WRITERS = (CHANGE_TYPE, Column("__is_cdc", ("__is_cdc",), "boolean"))
"""The columns that an update leaves in the data files of a table with a change feed."""

_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
# Readers take a file's values in the Arrow types that its writer noted. All get along with these.
_USUAL_TYPES = {
    kind.id
    for kind in (
        *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
        *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary()),
        *(pa.decimal128(1), pa.date32(), pa.timestamp("us")),
        *(pa.struct([]), pa.list_(pa.int8()), pa.large_list(pa.int8()), pa.map_("int8", "int8")),
    )
}
_USUAL_FOR_DELTA = _USUAL_TYPES | {pa.string_view().id, pa.binary_view().id}
_EXTENSION_NAME = b"ARROW:extension:name"
_ITEM = re.compile(r"\.list\.item(?=\.|$)")
_STANDARD_NAMES = {"array": ["list.element"], "map": ["key_value.key", "key_value.value"]}


def pitfall_of(file: pq.ParquetFile, columns: Sequence[Column], *, for_iceberg: bool) -> str | None:
    """Says why other engines would misread a file, as the end of "A file of this table ...".

    `columns` are those that the file may hold. Iceberg's readers are fussier than Delta's.
    """
    known = {column.name.lower() for column in columns}
    fields = [f for f in file.schema_arrow if for_iceberg or f.name.lower() in known]
    if not is_stored_plainly(fields, [*columns, *LEFT_BY_WRITERS]):
        return "has a column under another name or in another type than the schema says"
    noted = [f for f in noted_arrow_schema(file) or () if for_iceberg or f.name.lower() in known]
    if not all(_is_usual(field, for_iceberg) for field in noted):
        return "notes Arrow types of its own, such as lists of a fixed size"
    if not for_iceberg:
        return "has timestamps in nanoseconds" if nanosecond_leaves(file.metadata) else None
    leaves = dict(_leaves([*LEFT_BY_WRITERS, *columns], ""))
    for leaf in file.metadata.schema:
        # `deltalake` keeps Arrow's name for a list's elements, which all engines take.
        column = leaves.get(leaf.path) or leaves.get(_ITEM.sub(".list.element", leaf.path))
        if column is None:
            return "names the parts of an array or map in a way of its own"
        if column.type in TIMESTAMPS and not _is_usual_time(leaf, column):
            return "has timestamps in another unit than microseconds"
    return _for_iceberg_alone(file)


def nanosecond_leaves(footer: pq.FileMetaData) -> list[str]:
    """Gives the paths of the timestamps that are stored as 64 bits of nanoseconds."""
    return [leaf.path for leaf in footer.schema if "timeUnit=nanoseconds" in str(leaf.logical_type)]


def _for_iceberg_alone(file: pq.ParquetFile) -> str | None:
    if _has_field_ids(file.schema_arrow):
        return "has field ids of its own"
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            is_odd_boolean = chunk.physical_type == "BOOLEAN" and "PLAIN" not in chunk.encodings
            if is_odd_boolean or not _ENCODINGS.issuperset(chunk.encodings):
                return "uses the encodings of Parquet's second page format"
            if chunk.compression not in _CODECS:
                return f"is compressed with {chunk.compression}"
    return None


def _is_usual(field: pa.Field, for_iceberg: bool) -> bool:
    """Whether readers can join the values of a noted Arrow field with those of other files."""
    kind = field.type
    if pa.types.is_dictionary(kind) and not for_iceberg:
        kind = kind.value_type
    if kind.id not in (_USUAL_TYPES if for_iceberg else _USUAL_FOR_DELTA):
        return False
    if _EXTENSION_NAME in (field.metadata or {}) or (pa.types.is_map(kind) and kind.keys_sorted):
        return False
    if pa.types.is_timestamp(kind):
        return kind.tz in (None, "UTC") or not for_iceberg
    return all(_is_usual(kind.field(n), for_iceberg) for n in range(kind.num_fields))


def _is_usual_time(leaf: pq.ColumnSchema, column: Column) -> bool:
    if leaf.physical_type == "INT96":
        return column.type == "timestamp"
    is_utc = str(column.type == "timestamp").lower()
    return f"isAdjustedToUTC={is_utc}, timeUnit=microseconds" in str(leaf.logical_type)


def _has_field_ids(fields: Iterable[pa.Field]) -> bool:
    return any(
        b"PARQUET:field_id" in (field.metadata or {})
        or _has_field_ids(map(field.type.field, range(field.type.num_fields)))
        for field in fields
    )


def _leaves(columns: Sequence[Column], prefix: str) -> Iterator[tuple[str, Column]]:
    """Yields each leaf under the dotted path that Parquet's specification gives it."""

    def within(column: Column, path: str) -> Iterator[tuple[str, Column]]:
        if column.type == "struct":
            yield from _leaves(column.children, f"{path}.")
        elif column.type in _STANDARD_NAMES:
            for name, child in zip(_STANDARD_NAMES[column.type], column.children, strict=True):
                yield from within(child, f"{path}.{name}")
        elif column.children:
            yield from within(column.children[0], path)
        else:
            yield path, column

    for column in columns:
        yield from within(column, prefix + column.name)
