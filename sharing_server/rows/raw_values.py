"""Arrow values in forms that Python can always hold.

Its dates end in the year 9999, and its strings must be valid UTF-8. A table's need not.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache

import pyarrow as pa

_EPOCH = datetime.fromisoformat("1970-01-01")
_DAY = 86_400_000_000
_400_YEARS = 146_097 * _DAY
_BINARY = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def raw(values: pa.Array) -> pa.Array:
    """Views the same memory with dates and times as counts and strings as bytes, at any depth."""
    return values.view(_with_leaves(values.type, _raw_type))


def with_short_floats(values: pa.Array) -> pa.Array:
    """Widens 32-bit floats by way of their shortest texts, so 0.1 stays 0.1, at any depth."""

    def with_floats_as(other: pa.DataType) -> pa.DataType:
        return _with_leaves(values.type, lambda leaf: other if leaf == pa.float32() else leaf)

    return values.cast(with_floats_as(pa.string())).cast(with_floats_as(pa.float64()))


def date_text(days: int) -> str:
    return time_text(days * _DAY).partition("T")[0]


@lru_cache(maxsize=1024)
def time_text(micros: int) -> str:
    """Writes a time in ISO 8601 without a zone. A year outside 0000 to 9999 has a sign."""
    cycles, rest = divmod(micros, _400_YEARS)  # The calendar repeats after that long.
    near = _EPOCH + timedelta(microseconds=rest)
    year = near.year + 400 * cycles
    return (f"{year:04}" if 0 <= year <= 9999 else f"{year:+05}") + near.isoformat()[4:]


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _with_leaves(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_leaves(kind.key_type, change), _with_leaves(kind.item_type, change))
    if pa.types.is_list(kind):
        return pa.list_(_with_leaves(kind.value_type, change))
    if pa.types.is_large_list(kind):
        return pa.large_list(_with_leaves(kind.value_type, change))
    return change(kind)


def _raw_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind) or pa.types.is_date32(kind):
        return pa.int32() if pa.types.is_date32(kind) else pa.int64()
    return _BINARY.get(kind, kind)
