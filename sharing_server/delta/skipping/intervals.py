"""What a written value may really stand for.

Writers round and truncate, and clients do too, so file skipping treats each value as an interval
on a simple scale: integers, doubles or bytes.
"""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import FLOATS, parse_value

Point = int | float | bytes

MILLISECOND = 1_000
# Zones' offsets could have seconds until 1972, and writers leave those out of what they print.
WHOLE_MINUTE_OFFSETS_SINCE = 94_694_400_000_000
MINUTE = 60_000_000
_WIDEST_ZONE_OFFSET = 18 * 3600 * 1_000_000
_SMALLEST_NORMAL_FLOAT = 2.0**-126
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def scale_of(column: Column) -> pa.DataType:
    """Gives the Arrow type of the points that a column's values are compared as."""
    if column.type == "string":
        return pa.binary()
    return pa.float64() if column.type in FLOATS or column.type == "decimal" else pa.int64()


def relative_error(column: Column) -> float:
    """Gives the fraction by which a written number may be off.

    Floats are printed short, and decimals as doubles.
    """
    if column.type == "float" or column.widened:
        return 1e-6
    return 1e-12 if column.type == "decimal" else 0


def interval_of(text: str, column: Column) -> tuple[Point, Point] | None:
    """Gives the lowest and highest point that a text may stand for. None if it proves nothing."""
    try:
        value = parse_value(text, column.type)
    except ValueError:
        return None
    match value:
        case str():
            encoded = value.encode(errors="surrogatepass")
            return encoded, encoded
        case datetime():
            return _timestamp_interval(value, column)
        case date():
            days = (value - _EPOCH.date()).days
            return days, days
        case float() | Decimal():
            number = float(value)
            error = relative_error(column)
            slack = max(abs(number), _SMALLEST_NORMAL_FLOAT) * error
            return (number - slack, number + slack) if math.isfinite(number) else None
    return int(value), int(value)


def _timestamp_interval(value: datetime, column: Column) -> tuple[int, int]:
    micros = (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    # An instant without a zone, or a wall-clock time with one, depends on some session's zone.
    zone_is_certain = (value.tzinfo is None) == (column.type == "timestamp_ntz")
    slack = MILLISECOND + (0 if zone_is_certain else _WIDEST_ZONE_OFFSET)
    if column.type == "timestamp" and micros < WHOLE_MINUTE_OFFSETS_SINCE:
        slack += MINUTE
    return micros - slack, micros + slack
