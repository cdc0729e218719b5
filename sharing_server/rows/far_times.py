"""Finds times that many readers get wrong: far ones, stored as INT96 or in the legacy calendar.

Readers turn INT96 into nanoseconds, which reach only from 1677 to 2262, and few know that Spark's
legacy calendar differs before 1900.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server.rows.calendars import Calendar

SAFE_DAYS = range(-25_567, 106_652)
"""The days since 1970 that every reader gets right: the years 1900 to 2261."""
MICROSECONDS_PER_DAY = 86_400_000_000


def risky_leaves(footer: pq.FileMetaData) -> set[str]:
    """Gives the paths of the leaves that are misread if they hold far times."""
    is_legacy = Calendar.of(footer.metadata or {}).has_legacy_dates
    return {
        leaf.path
        for leaf in footer.schema
        if leaf.physical_type == "INT96"
        or (is_legacy and leaf.logical_type.type in ("DATE", "TIMESTAMP"))
    }


def has_far_time(values: pa.Array) -> bool:
    if pa.types.is_date32(values.type):
        counts, per_day = values.view(pa.int32()), 1
    else:
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[values.type.unit]
        counts, per_day = values.view(pa.int64()), 86_400 * per_second
    ends = pc.min_max(counts).as_py().values()
    return any(each is not None and each // per_day not in SAFE_DAYS for each in ends)
