"""Real engines read the right values of files that they would misread, and of no needless copy."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal
from math import nan

import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tests.support.broken_tables import a_corrupt_footer
from tests.support.engines import ENGINES, catalog_of, duck, read, through_the_gateway
from tests.support.gateway import CATALOG
from tests.support.leaks import copies_in
from tests.support.logs import Log, add, field, masked, metadata, protocol, remove
from tests.support.pitfalls import FLOAT_TEXTS, NOTED_TYPES, PITFALLS
from tests.support.shares import download
from tests.support.stored import array, struct
from tests.support.values import plain_rows

every_engine = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    for name, write in PITFALLS.items():
        write(folder / name)
    return {name: folder / name for name in PITFALLS}


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


@every_engine
@pytest.mark.parametrize(
    ("name", "ids_by_version"),
    [
        ("mapped_and_renamed_by_case", {1: [1], 2: [1], 3: [1, 2], None: [1, 2]}),
        ("overwritten_in_another_case", {0: [1], 1: [2], None: [2]}),
    ],
)
def test_columns_that_are_renamed_by_case(server, engine, name, ids_by_version):
    for version, ids in ids_by_version.items():
        rows = read(engine, server, share=name, version=version)
        rows = rows.rename_columns([each.lower() for each in rows.schema.names])
        found = [(r["sku"], *r["item"].values(), r["area"]) for r in by_id(rows)]
        assert found == [(f"sku {id}", f"code {id}", f"area {id}") for id in ids], version


@every_engine
def test_floating_point_partition_values(server, engine):
    rows = read(engine, server, share="float_partitions").sort_by("id")
    numbers = [text and float(text) for text in FLOAT_TEXTS]
    assert str(rows["d"].to_pylist()) == str(numbers)
    assert str(rows["f"].to_pylist()) == str(pa.array(numbers, pa.float32()).to_pylist())


@every_engine
def test_strings_that_deltalake_has_updated(server, engine):
    rows = read(engine, server, share="strings_updated_by_deltalake")
    assert by_id(rows) == [{"id": 1, "s": "new"}, {"id": 2, "s": "old"}]


@pytest.mark.parametrize("name", [*NOTED_TYPES, "lz4", "nanoseconds_stored_as_microseconds"])
def test_an_odd_file_beside_an_ordinary_one(server, tables, name):
    expected = plain_rows(pq.read_table(tables[name] / "ordinary", columns=["x"])) * 2
    for engine in ENGINES:
        found = read(engine, server, share=name).select(["x"])
        assert plain_rows(found) == sorted(expected, key=repr), engine


def test_one_brotli_file_among_many(serve, tmp_path):
    log = Log(tmp_path / "t")
    files = [log.data(f"{id}", id=[id]) for id in range(1010)]
    pq.write_table(pa.table({"id": [700]}), log.root / "700", compression="brotli")
    files[700] = add("700", {"numRecords": 1}, size=(log.root / "700").stat().st_size)
    log.commit(*files)
    server = serve({"t": log}, rewriteLocation="copies")
    assert sorted(read("duckdb_catalog", server)["id"].to_pylist()) == [*range(1010)]
    assert len(copies_in(tmp_path)) == 1


def test_duckdb_is_told_of_a_corrupt_file_and_does_not_hang(serve, tmp_path):
    server = serve({"t": a_corrupt_footer(tmp_path / "t")})
    path = f"{CATALOG}/d/tables/t"  # First by hand, as nothing could end the hang.
    assert "is corrupt" in server.request("GET", path, headers={"User-Agent": "duckdb/v1"}).text
    with pytest.raises(Exception, match="is corrupt"):
        read("duckdb_catalog", server)


def test_ordinary_files_are_not_copied(serve, tmp_path):
    rows = {
        "id": [1, 2],
        "flag": [True, None],
        "s": ["a", None],
        "b": [b"a", None],
        "x": [0.5, None],
        "n": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "day": [date(2026, 1, 1), None],
        "at": [datetime(2026, 1, 1, tzinfo=UTC), None],
        "l": [[1], []],
        "o": [{"a": "x"}, {"a": None}],
    }
    kinds = ["long", "boolean", "string", "binary", "double", "decimal(9,2)", "date", "timestamp"]
    fields = map(field, rows, [*kinds, array("long"), struct(a="string")])
    log, table = Log(tmp_path / "files", protocol(), metadata(*fields)), pa.table(rows)
    polars.from_arrow(table).write_parquet(log.root / "polars")
    size = (log.root / "polars").stat().st_size
    log.commit(log.data("pyarrow", **rows), add("polars", size=size))
    write_deltalake(tmp_path / "deltalake", table)
    write_deltalake(tmp_path / "deltalake", table, mode="append")
    server = serve({"files": log, "deltalake": tmp_path / "deltalake"}, rewriteLocation="copies")
    for engine in ENGINES:
        for name in ("files", "deltalake"):
            found = read(engine, server, name).select(list(rows))
            assert plain_rows(found) == plain_rows(pa.concat_tables([table] * 2)), (engine, name)
            assert not copies_in(tmp_path), (engine, name)


def test_delta_readers_get_string_views_as_they_are(serve, tmp_path):
    PITFALLS["strings_updated_by_deltalake"](tmp_path / "t")
    server = serve({"t": tmp_path / "t"}, rewriteLocation="copies")
    assert len(read("polars_gateway", server)) == 2 and not copies_in(tmp_path)


@pytest.fixture
def fours_and_nan(serve, tmp_path):
    """The row with id 2 has NaN, which the original's footer hides."""
    fields = field("id", "long"), field("level", "double"), field("pin", "long")
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(*fields))
    log.commit(file := log.data("a", id=[1, 2, 3, 4], level=[4, nan, 4, 4], pin=[0] * 4))
    log.commit(remove(file), masked(file, log.vector([3])))
    hidden = {"location": log, "hideColumns": ["pin"]}
    filtered = {"location": log, "rowFilter": "id < 3"}
    return serve({"t": log, "hidden": hidden, "filtered": filtered}, rewriteLocation="copies")


def test_no_copy_or_download_hides_nan(fours_and_nan):
    is_other = pc.field("level") != 4
    for name in ("t", "hidden", "filtered"):
        found = {each: read(each, fours_and_nan, name, where="level <> 4") for each in ENGINES}
        opened = through_the_gateway(fours_and_nan, "s", name, None)
        found["dataset"] = opened.to_pyarrow_table(filters=is_other)
        downloaded = io.BytesIO(download(fours_and_nan, name))
        found["download"] = pq.read_table(downloaded, filters=is_other)
        ids = {reader: rows["id"].to_pylist() for reader, rows in found.items()}
        assert ids == {reader: [2] for reader in found}, name


def test_deltalakes_dataset_loses_no_row_where_statistics_have_gaps(serve, tmp_path):
    columns = field("id", "long"), field("s", "string"), field("x", "double")
    log, both = Log(tmp_path / "t", protocol(), metadata(*columns)), {"id": 1, "s": "a"}
    gaps = [
        {},
        {"minValues": {"id": 1}, "maxValues": {"id": 1}, "nullCount": {"id": 1}},
        {"minValues": both, "maxValues": both},
        {"minValues": both, "maxValues": {"id": 1}, "nullCount": {"id": 1, "s": 1}},
        {"minValues": both, "maxValues": both, "nullCount": {"id": 1}},
        {"nullCount": {"id": 1, "s": 1}},
    ]
    for number, stats in enumerate(gaps):
        size = log.data(f"{number}", id=[1, None], s=["a", None], x=[1.0, None])["add"]["size"]
        log.commit(add(f"{number}", {"numRecords": 2} | stats, size=size))
    opened = through_the_gateway(serve({"t": log}), "s", "t", None)
    for name, value in (both | {"x": 1.0}).items():
        for test in (pc.field(name) == value, pc.field(name).is_null(), pc.field(name).is_valid()):
            assert len(opened.to_pyarrow_table(filters=test)) == len(gaps), test


def test_pyiceberg_reads_the_partition_summaries(server):
    table = catalog_of(server, "every_kind_of_partition").load_table("d.t")
    ((summaries,),) = [table.inspect.manifests()["partition_summaries"].to_pylist()]
    assert all(each["contains_null"] and not each["contains_nan"] for each in summaries)
    assert all(each["lower_bound"] == each["upper_bound"] for each in summaries)
    assert [each["lower_bound"] for each in summaries] == [
        *("a b/é=%", "-7", "0", str(-(2**62)), "true", "1969-12-31"),
        *("2024-03-01T08:00:00.500001+00:00", "-2.50", str(10**37)),
    ]


def test_duckdb_reads_a_workbook(serve, tmp_path):
    rows = {
        "id": [1, 2],
        "s": ["=a & <b>", None],
        "x": [0.5, None],
        "flag": [True, None],
        "day": [date(2026, 1, 2), None],
        "at": [datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), None],
        "fine": [datetime(2026, 12, 31, 23, 59, 59, 500_000, UTC), None],
    }
    write_deltalake(tmp_path / "t", pa.table(rows))
    workbook = tmp_path / "rows.xlsx"
    workbook.write_bytes(download(serve({"t": tmp_path / "t"}), "t", "xlsx"))
    # A cell is a double, which is good for about a microsecond.
    times = (f'"{name}"::TIMESTAMP_MS::TIMESTAMPTZ AS "{name}"' for name in ("at", "fine"))
    with duck() as connection:
        found = connection.sql(
            f"SELECT * REPLACE ({', '.join(times)}) FROM read_xlsx('{workbook}')"
        )
        assert found.to_arrow_table().to_pydict() == rows
