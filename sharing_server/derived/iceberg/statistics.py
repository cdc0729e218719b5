"""Turns what a manifest says of a data file into its statistics and partition values in Delta."""

from collections.abc import Callable, Collection
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import orjson

from sharing_server.derived.iceberg.fields import IcebergField
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.manifests import Entry
from sharing_server.derived.iceberg.metadata import Json, TableMetadata
from sharing_server.rows.raw_values import date_text, time_text

_MOST_COLUMNS = 32
_LONGEST_BOUND_BYTES = 256
_DAYS = range(-719_162, 2_932_897)
"""The days of the years 1 to 9999. Clients cannot read a bound beyond them."""
_MICROSECONDS_PER_DAY = 86_400_000_000


class NoPartition(Exception):
    """Some of the table's partition columns cannot be that for a file, and so for none."""

    def __init__(self, ids: Collection[int]) -> None:
        super().__init__(ids)
        self.ids = ids


class Describer:
    """Describes data files under one layout."""

    def __init__(self, metadata: TableMetadata, layout: Layout) -> None:
        self._metadata, self._layout = metadata, layout
        stored = (f for f in layout.root.children if not f.children and f not in layout.partitions)
        self._columns = [
            (field.id, layout.physical_names[field.id], _bound_reader(field))
            for field in list(stored)[:_MOST_COLUMNS]
        ]
        self._partitions: dict[tuple[int, tuple[Any, ...]], dict[str, str | None]] = {}

    def stats(self, file: Json) -> str:
        lower, upper = file.get("lower_bounds") or {}, file.get("upper_bounds") or {}
        counts = file.get("null_value_counts") or {}
        lows, highs, nulls = {}, {}, {}
        for id, name, read in self._columns:
            if id in counts:
                nulls[name] = counts[id]
            if read and id in lower and id in upper:
                low, high = read(lower[id]), read(upper[id])
                if low is not None and high is not None:
                    lows[name], highs[name] = low, high
        stats = {"numRecords": file["record_count"], "nullCount": nulls}
        if lows:
            stats["minValues"], stats["maxValues"] = lows, highs
        return orjson.dumps(stats).decode()

    def partition(self, entry: Entry) -> dict[str, str | None]:
        """Gives a file's partition values, or raises NoPartition."""
        key = entry.spec_id, entry.partition
        if not self._layout.partitions:
            key = 0, ()  # So that hidden partitions take no memory.
        if key not in self._partitions:
            values = self.constants(entry)
            # Delta reads an empty partition value as null.
            if unfit := [f.id for f in self._layout.partitions if values.get(f.id, "") == ""]:
                raise NoPartition(unfit)
            self._partitions[key] = {
                self._layout.physical_names[field.id]: _partition_text(values[field.id], field)
                for field in self._layout.partitions
            }
        return self._partitions[key]

    def constants(self, entry: Entry) -> dict[int, Any]:
        """Gives the value of each column by which a file is partitioned as it is, by id."""
        places = self._metadata.identity_positions(entry.spec_id)
        return {id: entry.partition[place] for id, place in places.items()}


def with_loose_bounds(stats: str | None) -> str | None:
    """Notes that a file's bounds may be of rows that its deletion vector marks."""
    if stats is None or stats.endswith('"tightBounds":false}'):
        return stats
    return stats[:-1] + ',"tightBounds":false}'


def _partition_text(value: Any, field: IcebergField) -> str | None:
    if value is None:
        return None
    if field.type == "date":
        return date_text(value)
    return str(value).lower() if field.type == "boolean" else str(value)


def _bound_reader(field: IcebergField) -> Callable[[bytes], Any] | None:
    """Gives the function that reads a column's bounds ("Binary single-value serialization").

    Floating-point columns have none, as their bounds leave out NaN.
    """
    if field.kind == "decimal":
        return partial(_decimal, int(field.type.rstrip(")").rpartition(",")[2]))
    readers: dict[str, Callable[[bytes], Any]] = {
        "int": _integer,
        "long": _integer,
        "string": _string,
        "date": _date,
        "timestamp": partial(_timestamp, ""),
        "timestamptz": partial(_timestamp, "Z"),
    }
    return readers.get(field.kind)


def _integer(data: bytes) -> int | None:
    return int.from_bytes(data, "little", signed=True) if len(data) in (4, 8) else None


def _decimal(scale: int, data: bytes) -> orjson.Fragment:
    return orjson.Fragment(f"{Decimal(f'{int.from_bytes(data, signed=True)}e-{scale}'):f}")


def _string(data: bytes) -> str | None:
    try:
        return data.decode() if len(data) <= _LONGEST_BOUND_BYTES else None
    except UnicodeError:
        return None


@lru_cache(maxsize=4096)
def _date(data: bytes) -> str | None:
    days = int.from_bytes(data, "little", signed=True)
    return date_text(days) if days in _DAYS else None


def _timestamp(zone: str, data: bytes) -> str | None:
    """Writes a time in whole milliseconds, which Delta's readers widen again."""
    micros = int.from_bytes(data, "little", signed=True)
    if len(data) != 8 or micros // _MICROSECONDS_PER_DAY not in _DAYS:  # It may have been a date.
        return None
    return f"{time_text(micros - micros % 1_000_000)}.{micros // 1000 % 1000:03}{zone}"
