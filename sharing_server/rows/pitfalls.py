"""Finds in a data file's footer what other engines would misread, often without an error."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.rows.calendars import Calendar
from sharing_server.rows.columns import is_stored_plainly
from sharing_server.rows.data_file import CHANGE_TYPE

_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_STANDARD_NAMES = {"array": ["list.element"], "map": ["key_value.key", "key_value.value"]}


@dataclass(frozen=True, slots=True)
class Pitfalls:
    """The reasons for which another engine might misread one file."""

    cause: str | None = None
    """The reason that it would be misread, as the end of "A file of this table ..."."""
    risky_times: tuple[Column, ...] = ()
    """Columns that are misread unless all their values lie in the years 1900 to 2261."""


def pitfalls_of(file: pq.ParquetFile, columns: Sequence[Column], *, for_iceberg: bool) -> Pitfalls:
    """Finds what other engines would misread in a file.

    `columns` are those that the file may hold. Iceberg's readers are fussier than Delta's.
    """
    known = {column.name.lower() for column in columns}
    fields = [f for f in file.schema_arrow if for_iceberg or f.name.lower() in known]
    if not is_stored_plainly(fields, [*columns, CHANGE_TYPE]):
        return Pitfalls("has a column under another name or in another type than the schema says")
    footer, leaves = file.metadata, dict(_leaves(columns, ""))
    calendar, risky = Calendar.of(footer.metadata or {}), []
    is_legacy = calendar.has_legacy_dates or calendar.has_legacy_int96
    for leaf in footer.schema:
        column = leaves.get(leaf.path)
        if column is None and leaf.path != CHANGE_TYPE.name:
            if for_iceberg:
                return Pitfalls("names the parts of an array or map in a way of its own")
            # Nothing tells which column it is, but then it has no statistics either.
            column = Column(leaf.name, (), "date" if leaf.logical_type.type == "DATE" else "")
        is_time = column is not None and column.type in TIMESTAMPS | {"date"}
        if column and (leaf.physical_type == "INT96" or (is_time and is_legacy)):
            risky.append(column)
        if (
            for_iceberg
            and column
            and column.type in TIMESTAMPS
            and not _is_usual_time(leaf, column)
        ):
            return Pitfalls("has timestamps in another unit than microseconds")
    cause = _for_iceberg_alone(file) if for_iceberg else None
    return Pitfalls(cause, tuple(risky))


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
