"""Columns that are added to a file by a new end are read by pyarrow like any others."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sharing_server.rows.constant_columns import end_with_constants, growth_per_group

VALUES = [
    *(pa.scalar(each) for each in (True, False, -(2**63), "é" * 3000, b"\0\xff", date(1, 1, 1))),
    pa.scalar(-128, pa.int8()),
    pa.scalar(Decimal("-" + "9" * 36 + ".99"), pa.decimal128(38, 2)),
    pa.scalar(datetime(2024, 2, 29, tzinfo=UTC), pa.timestamp("us", "UTC")),
    pa.scalar(-1, pa.timestamp("us")),
]
CONSTANTS = {
    f"c.{number} ü": value
    for number, value in enumerate([*VALUES, *(pa.scalar(None, each.type) for each in VALUES)])
}


def footer_of(rows, **options):
    pq.write_table(rows, sink := io.BytesIO(), **options)
    data = sink.getvalue()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    return data[:start], data[start:]


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (0, {}),
        (1, {"store_schema": False}),
        (40, {"row_group_size": 2, "write_page_index": True}),
        (100_000, {"row_group_size": 70_000, "compression": "zstd"}),
    ],
)
def test_every_type_in_every_layout(count, options):
    ids = pa.arange(0, count)
    rows = pa.table({"id": ids, "item": pa.StructArray.from_arrays([ids.cast("string")], ["code"])})
    kept, footer = footer_of(rows, **options)
    constants = CONSTANTS if count < 100 else dict(list(CONSTANTS.items())[:3])
    end = end_with_constants(footer, len(kept), constants)

    file = pq.ParquetFile(io.BytesIO(kept + end))
    for name, value in constants.items():
        rows = rows.append_column(name, pa.repeat(value, count))
    assert file.read().equals(rows)
    assert len(end) == len(footer) + (file.num_row_groups + 1) * growth_per_group(constants)


@pytest.mark.parametrize("value", VALUES)
def test_the_room_is_enough_at_the_end_of_the_largest_file(value):
    _, footer = footer_of(pa.table({"id": [1]}), store_schema=False)
    end = end_with_constants(footer, 2**62, {"p": value})
    assert pq.read_metadata(io.BytesIO(b"PAR1" + end)).schema.names == ["id", "p"]
