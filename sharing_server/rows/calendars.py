"""Reads dates and times that Spark stored in its legacy calendar, which is Julian before 1582.

Spark 2 always wrote so, and later versions do on request; the file's footer tells. A value means
its label in that calendar, so it is moved to the same label in the proleptic Gregorian one.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.rows.faults import UnknownCalendar

_VERSION = b"org.apache.spark.version"
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
# Until then, Java's old classes also took each zone to have today's standard offset.
_YEAR_1900 = -2_208_988_800_000_000
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_DAY = 86_400_000_000
_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIXED_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?")


@dataclass(frozen=True)
class Calendar:
    """Which of a file's values are in the legacy calendar. By default, none."""

    spark_version: str | None = None
    has_legacy_dates: bool = False
    """Whether dates are in the legacy calendar, and so are timestamps not stored as INT96."""
    has_legacy_int96: bool = False
    zone: str = "UTC"
    """The writer's time zone. Spark before 3.2 does not note it."""

    @classmethod
    def of(cls, notes: Mapping[bytes, bytes]) -> Self:
        """Reads a file's calendar from the key-value metadata in its footer."""
        if _VERSION not in notes:
            return cls()
        version = notes[_VERSION].decode(errors="replace")  # Spark compares it as text too.
        return cls(
            version,
            version < "3.0.0" or b"org.apache.spark.legacyDateTime" in notes,
            version < "3.1.0" or b"org.apache.spark.legacyINT96" in notes,
            notes.get(b"org.apache.spark.timeZone", b"UTC").decode(errors="replace"),
        )

    @property
    def notes_once_rebased(self) -> dict[bytes, bytes]:
        """The notes for a copy's footer.

        With no version, Spark 3 refuses old dates as ambiguous.
        """
        return {_VERSION: max(self.spark_version, "3.1.0").encode()} if self.spark_version else {}

    def rebased(self, values: pa.Array, column_type: str) -> pa.Array:
        """Moves stored values of any type to the proleptic Gregorian calendar."""
        if pa.types.is_date32(values.type) and self.has_legacy_dates:
            return self._rebased_before(_FIRST_GREGORIAN_DAY, values, pa.int32())
        if pa.types.is_timestamp(values.type) and column_type == "timestamp":
            is_int96 = values.type.tz is None
            if self.has_legacy_int96 if is_int96 else self.has_legacy_dates:
                micros = values.cast(pa.timestamp("us", "UTC"), safe=False)
                return self._rebased_before(_YEAR_1900, micros, pa.int64())
        return values

    def _rebased_before(self, limit: int, values: pa.Array, integer: pa.DataType) -> pa.Array:
        numbers = values.view(integer)
        old = pc.unique(numbers.filter(pc.less(numbers, limit)))
        if not len(old):
            return values
        rebase = _rebased_day if integer == pa.int32() else self._rebased_instant
        new = pa.array(map(rebase, old.to_pylist()), integer)
        return pc.coalesce(new.take(pc.index_in(numbers, old)), numbers).view(values.type)

    def _rebased_instant(self, micros: int) -> int:
        zone, year = _zone_named(self.zone), datetime.now(UTC).year
        seasons = (_EPOCH.replace(year=year, month=month) for month in (1, 7))
        day, time = divmod(micros + min(_offset(zone, each) for each in seasons), _DAY)
        local = _rebased_day(day) * _DAY + time
        # No zone changed its offset before 1800, and Python has no years before 1.
        return local - _offset(zone, _EPOCH + max(local, 3 * _YEAR_1900) * _MICROSECOND)


def _rebased_day(day: int) -> int:
    """Moves a day to the same label in the proleptic Gregorian calendar.

    The calendars part by a day in three centuries out of four.
    """
    if day >= _FIRST_GREGORIAN_DAY:
        return day
    centuries = (day - _JULIAN_MARCH_OF_YEAR_0) // 36_525
    return day + 2 - (centuries - centuries // 4)


def _offset(zone: tzinfo, wall_clock: datetime) -> int:
    return (wall_clock.replace(tzinfo=zone).utcoffset() or timedelta()) // _MICROSECOND


def _zone_named(name: str) -> tzinfo:
    try:
        if fixed := _FIXED_OFFSET.fullmatch(name):
            sign, hours, minutes = fixed.groups("0")
            return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
        return UTC if name == "Z" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UnknownCalendar(
            f"it has times before 1900 in Spark's legacy calendar, in the unknown zone {name!r}"
        ) from None
