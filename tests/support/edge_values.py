"""Values of each type that a file's bounds could hide."""

from datetime import date, datetime
from decimal import Decimal
from math import inf, nan

import pyarrow as pa

TIMES = [
    [datetime.fromisoformat(text) for text in file]
    for file in (
        ["2026-01-01T12:00:00.000001", "2026-01-01T12:00:00.000999"],
        ["2026-01-02T12:00:00.123456"],
        ["2026-01-03T12:00:00"],
        ["1969-12-31T23:59:59.999001", "1969-12-31T23:59:59.999999"],
        ["0001-01-01T00:00:00.000001"],
        ["9999-12-31T23:59:59.999999"],
    )
]
# For each of Delta's types: Arrow's, and the values of each file.
CASES = {
    "double": (pa.float64(), [[4, nan, 4], [nan], [-inf, 1], [-0.0]]),
    "float": (pa.float32(), [[4, nan, 4], [nan], [inf, 1]]),
    "string": (
        pa.string(),
        [
            ["a" * 40 + "b", "a" * 40 + "c"],
            ["b", "b" * 100],
            ["c", "c" * 5000],
            ["d" * 99 + "a", "d" * 99 + "b"],
            ["\U0010ffff" * 70],
            ["\uffff", "😀" * 40],
            ["", 'q"\\\n'],
        ],
    ),
    "date": (pa.date32(), [[date.min], [date.max], [date(1582, 10, 10), date(2026, 1, 1)]]),
    "timestamp": (pa.timestamp("us", "UTC"), TIMES),
    "timestamp_ntz": (pa.timestamp("us"), TIMES),
    "boolean": (pa.bool_(), [[True], [False], [True, False]]),
    "long": (pa.int64(), [[2**63 - 1], [2**53 + 1], [-(2**63) + 1]]),
    "decimal(38,18)": (
        pa.decimal128(38, 18),
        [[Decimal("12345678901234567890.000000000000000001")], [Decimal("1.1")], [Decimal(-1)]],
    ),
}
