"""Finds in a table's footers and partition values what some clients cannot read."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from enum import Enum

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.values import ORDERED
from sharing_server.rows.calendars import Calendar
from sharing_server.rows.columns import position_of
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.partitions import partition_value
from sharing_server.rows.pitfalls import nanosecond_leaves
from sharing_server.scan.rehearsal import Rehearsal

_PARALLEL = 32
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = ((day - _EPOCH).days for day in (date.min, date.max))
_LEGACY_YEAR_1_IS_EARLIER_BY = 2


class Oddity(Enum):
    """Something about a table that some client fails on, as the end of "This table has ..."."""

    FAR_DATES = "dates outside the years 1 to 9999"
    FAR_PARTITIONS = "partition values outside the years 1 to 9999"
    LOOSE_DECIMALS = "decimal partition values that lack their column's scale"
    NANOSECONDS = "a file with timestamps in nanoseconds"
    SHREDDED = "a file with shredded variants"
    OTHER_TYPES = "a file that stores a column in another type than the schema says"


MENDED_BY_A_COPY = frozenset({Oddity.NANOSECONDS, Oddity.SHREDDED, Oddity.OTHER_TYPES})


@dataclass(frozen=True)
class FileFacts:
    """What one original's footer tells."""

    size: int
    layout: Hashable
    """Equal for files that are stored alike, so that one can stand for the others."""
    oddities: frozenset[Oddity]


async def facts_of(files: FileBatch, version: Rehearsal, visible: Schema) -> dict[str, FileFacts]:
    """Reads the files' footers, and gives their facts by key. Raises for one that is broken."""

    async def read(key: str) -> FileFacts:
        footer, size = await version.footer(key)
        return await threads.compute(_facts, footer, size, visible, version.configuration)

    keys = files["key"].to_pylist()
    return dict(zip(keys, await in_parallel(read, keys, _PARALLEL), strict=True))


def partition_oddities(files: FileBatch, columns: Sequence[Column]) -> set[Oddity]:
    """Looks at the values of some partition columns, and raises for one that is wrong. Blocks."""
    partitions, indices = files.partition_values()
    used, found = [partitions[index] for index in indices.unique().to_pylist()], set()
    for column in (each for each in columns if each.type in ORDERED):
        for text in filter(None, {values.get(column.physical_name) for values in used}):
            with reporting_file_faults("a partition value"):
                value = partition_value(text, column)
            if column.type == "decimal" and len(text.partition(".")[2]) != value.type.scale:
                found.add(Oddity.LOOSE_DECIMALS)
            if pa.types.is_temporal(value.type):
                days = value.value // (1 if column.type == "date" else 86_400_000_000)
                found |= set() if _FIRST_DAY <= days <= _LAST_DAY else {Oddity.FAR_PARTITIONS}
    return found


def _facts(
    footer: pq.ParquetFile, size: int, visible: Schema, logged: TableConfiguration
) -> FileFacts:
    calendar, fields = Calendar.of(footer.metadata.metadata or {}), footer.schema_arrow
    columns = [*_stored(visible.columns, fields, logged.maps_by_id)]
    with_dates = [f.name for c, f in columns if any(part.type == "date" for part in c.walk())]
    is_present = {
        Oddity.FAR_DATES: _has_far_dates(footer.metadata, with_dates, calendar),
        Oddity.NANOSECONDS: bool(nanosecond_leaves(footer.metadata)),
        Oddity.SHREDDED: "variant" in visible.types
        and any("typed_value" in leaf.path.split(".") for leaf in footer.metadata.schema),
        Oddity.OTHER_TYPES: any(_is_other(c, f.type, logged.maps_by_id) for c, f in columns),
    }
    layout = hash((calendar, *(f"{field.name}: {field.type}" for field in fields)))
    return FileFacts(size, layout, frozenset(filter(is_present.get, is_present)))


def _stored(
    columns: Sequence[Column], fields: pa.Schema | pa.StructType, by_id: bool
) -> Iterator[tuple[Column, pa.Field]]:
    """Yields each of the columns that a file has, with its field."""
    listed = list(fields)
    with reporting_file_faults("a footer"):
        positions = [position_of(column, listed, by_id) if listed else None for column in columns]
    yield from ((c, listed[at]) for c, at in zip(columns, positions, strict=True) if at is not None)


def _has_far_dates(footer: pq.FileMetaData, columns: Sequence[str], calendar: Calendar) -> bool:
    first = _FIRST_DAY - _LEGACY_YEAR_1_IS_EARLIER_BY * calendar.has_legacy_dates
    within = tuple(f"{name}." for name in columns)
    for index, leaf in enumerate(footer.schema if columns else ()):
        if leaf.logical_type.type == "DATE" and f"{leaf.path}.".startswith(within):
            for group in map(footer.row_group, range(footer.num_row_groups)):
                bounds = group.column(index).statistics
                is_known = bounds and bounds.has_min_max
                if is_known and (bounds.min_raw < first or bounds.max_raw > _LAST_DAY):
                    return True
    return False


def _is_other(column: Column, stored: pa.DataType, by_id: bool, *, is_item: bool = False) -> bool:
    """Whether the Python client's Delta kernel would not convert a stored type to a column's."""
    if column.type == "struct" and pa.types.is_struct(stored):
        pairs = _stored(column.children, stored, by_id)
        return any(_is_other(c, f.type, by_id, is_item=is_item) for c, f in pairs)
    if column.type == "array" and pa.types.is_list(stored):
        return _is_other(column.children[0], stored.value_type, by_id, is_item=True)
    if column.type == "map" and pa.types.is_map(stored):
        parts = zip(column.children, (stored.key_type, stored.item_type), strict=True)
        return any(_is_other(child, kind, by_id, is_item=True) for child, kind in parts)
    if column.type not in ORDERED | {"binary"} or stored == (wanted := arrow_type(column)):
        return False
    if is_item and not column.widened:
        return True
    if pa.types.is_integer(stored) and pa.types.is_integer(wanted):
        return bool(pa.types.is_unsigned_integer(stored) or stored.bit_width > wanted.bit_width)
    return column.type in ("string", "binary") or bool(pa.types.is_null(stored))
