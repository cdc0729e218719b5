"""`DataFile` by itself: vectors across batches, mapping, sizes and refusals."""

import io
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap64

from sharing_server.delta.schema.columns import Schema
from sharing_server.rows import faults, row_groups
from sharing_server.rows.data_file import CHANGE_TYPE, DataFile
from tests.support.logs import field, mapped, metadata
from tests.support.stored import LEGACY_DATES, ZONE, array, at


def columns(*fields):
    return Schema(metadata(*fields)["metaData"]["schemaString"], mapped=True).columns


def parquet(rows, **options):
    pq.write_table(pa.table(rows), file := io.BytesIO(), **options)
    return file


def read(file, *arguments, **options):
    return [row for batch in file.batches(*arguments, **options) for row in batch.to_pylist()]


@pytest.mark.parametrize("keep_marked", [False, True])
def test_a_vector_across_batches_and_groups(monkeypatch, keep_marked):
    monkeypatch.setattr(row_groups, "BATCH_BYTES", 500)
    marked = BitMap64([*Random(1).sample(range(300), 90), *range(300, 600), 999])
    file = DataFile(parquet({"id": range(1000)}, row_group_size=300))
    found = read(file, columns(field("id", "long")), marked, keep_marked=keep_marked)
    assert [row["id"] for row in found] == [n for n in range(1000) if (n in marked) == keep_marked]


def test_a_file_that_holds_none_of_the_columns():
    day, other = columns(field("day", "string"), field("other", "long"))
    file = DataFile(parquet({"id": range(4)}), {day: "x"})
    assert read(file, [day, other], BitMap64([1])) == [{"day": "x", "other": None}] * 3


def test_ids_win_over_names_at_any_depth():
    def with_id(name, kind, id):
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(id)})

    inner = pa.struct([with_id("col-3", pa.int64(), 2), with_id("col-2", pa.int64(), 3)])
    schema = pa.schema([with_id("a.b", pa.list_(inner), 1), ("_change_type", pa.string())])
    rows = pa.table([[[{"col-3": 2, "col-2": 3}]], ["insert"]], schema=schema)
    pair = {"type": "struct", "fields": [mapped("two", "long", 2), mapped("three", "long", 3)]}
    wanted = [*columns(mapped("x", array(pair), 1), mapped("new", "long", 4)), CHANGE_TYPE]
    assert read(DataFile(parquet(rows), by_id=True), wanted) == [
        {"x": [{"two": 2, "three": 3}], "new": None, "_change_type": "insert"}
    ]


LONG = "x" * 400_000


def repeating(indices):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), ["", LONG])


@pytest.mark.parametrize(
    ("kind", "make", "options"),
    [
        ("string", lambda: repeating([1] * 1500), {}),
        ("string", lambda: repeating([None] * 20_000 + [0] * 20_000 + [1] * 1500), {}),
        (
            array("string"),
            lambda: pa.ListArray.from_arrays(
                [0] * 50 + [*range(0, 1501, 3)], repeating([1] * 1500)
            ),
            {},
        ),
        (
            "string",
            lambda: pa.chunked_array([[""] * 5000, *[pa.array([LONG] * 10)] * 150]),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
        (
            "string",
            lambda: pa.chunked_array([[""] * 5000, *[pa.array([LONG] * 10)] * 150]),
            {"use_dictionary": False},
        ),
    ],
    ids=["repeated", "late", "in lists", "prefixes", "plain"],
)
@pytest.mark.slow
def test_memory_is_bounded_however_long_strings_are_stored(kind, make, options):
    file, total, before = DataFile(parquet({"x": make()}, **options)), 0, pa.total_allocated_bytes()
    for batch in file.batches(columns(field("x", kind))):
        assert batch.nbytes < 3 * row_groups.BATCH_BYTES
        assert pa.total_allocated_bytes() - before < 300 << 20
        total += batch.nbytes
    assert total > 1500 * len(LONG)


def test_columns_that_the_file_lacks_count_too():
    wide = columns(*(field(f"c{n}", "long") for n in range(500)))
    batches = DataFile(parquet({"c0": range(20_000)})).batches(wide)
    assert max(batch.nbytes for batch in batches) < 2 * row_groups.BATCH_BYTES


@pytest.mark.parametrize("values", [["x" * 1100], ["", "x" * 1100, ""], ["x" * 9000]])
def test_a_value_past_the_limit_is_refused(monkeypatch, values):
    monkeypatch.setattr(row_groups, "LARGEST_VALUE_BYTES", 1000)
    wanted = columns(field("x", "string"))
    assert len(read(DataFile(parquet({"x": ["x" * 900] * 9})), wanted)) == 9
    with pytest.raises(faults.ValueTooLarge, match="column x is over the limit"):
        read(DataFile(parquet({"x": values})), wanted)


def test_an_unknown_zone_matters_only_for_old_times():
    def times(*values):
        rows = pa.table({"x": values}, metadata=LEGACY_DATES | {ZONE: "Mars/Olympus"})
        return read(DataFile(parquet(rows)), columns(field("x", "timestamp")))

    assert times(at(1950, 1, 1)) == [{"x": at(1950, 1, 1)}]
    with pytest.raises(faults.UnknownCalendar, match="legacy calendar"):
        times(at(1850, 1, 1))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("float", 1e300),
        ("boolean", 7),
        ("string", 2.0),
        ("date", at(2024, 1, 1, 8)),
        ("long", "1"),
        ("byte", 300),
    ],
)
def test_no_value_is_made_up_from_another_type(kind, value):
    with pytest.raises(faults.SchemaMismatch, match=f"the {kind} column x is stored as"):
        read(DataFile(parquet({"x": [value]})), columns(field("x", kind)))
