"""A folder of Parquet files is served as a table, with a version for each listing that differed."""

import time
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
import yaml
from deltalake import write_deltalake

from tests.support.engines import read
from tests.support.folders import always_listing, as_parquet, put
from tests.support.processes import eventually, run
from tests.support.rows import column, rows_of
from tests.support.servers import DELTA, config_of
from tests.support.shares import downloaded_rows

ENGINES = ("pyiceberg_catalog", "duckdb_catalog", "deltalake_gateway", "duckdb_gateway")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "exports"


@pytest.fixture
def served(serve, folder):
    return lambda **keys: serve({"t": as_parquet(folder, **keys)}, prepare=always_listing)


def test_added_replaced_and_removed_files_are_versions(served, folder):
    put(folder, "a.parquet", id=[1, 2])
    server = served()
    assert (column(server.rows()), server.version().version) == ([1, 2], 0)
    put(folder, "b.parquet", id=[3], name=["c"])
    assert server.rows() == [
        {"id": 1, "name": None},
        {"id": 2, "name": None},
        {"id": 3, "name": "c"},
    ]
    assert column(server.change_rows(starting_version=1)) == [3]
    put(folder, "a.parquet", id=[8, 9])
    assert column(server.rows()) == [3, 8, 9]
    (folder / "b.parquet").unlink()
    assert (column(server.rows()), server.version().version) == ([8, 9], 3)
    assert server.query(startingVersion=2).actions == [
        (2, "add", "a.parquet"),
        (2, "remove", "a.parquet"),
        (3, "remove", "b.parquet"),
    ]
    assert [path.name for path in folder.iterdir()] == ["a.parquet"]


@pytest.mark.slow
def test_a_replaced_file_never_passes_for_the_one_before(serve, folder):
    put(folder, "a.parquet", id=[1, 2])
    tables = {"t": as_parquet(folder), "copied": as_parquet(folder, rowFilter="id <> 2")}
    server = serve(tables, prepare=always_listing)
    (before,) = server.query().files
    assert column(server.rows("copied")) == [1]
    size = (folder / "a.parquet").stat().st_size
    assert put(folder, "a.parquet", id=[3, 4]).stat().st_size == size
    (after,) = server.query().files
    assert after["id"] != before["id"]
    assert column(server.rows("copied")) == [3, 4]
    assert requests.get(before["url"]).status_code == 404
    assert requests.get(server.query(version=0).files[0]["url"]).status_code == 404


@pytest.mark.slow
def test_a_folder_is_fresh_within_ten_seconds(serve, folder):
    put(folder, "a.parquet", id=[1])
    server = serve({"t": as_parquet(folder)})
    assert server.version().version == 0
    put(folder, "b.parquet", id=[2])
    written = time.monotonic()

    def is_seen():
        asked = time.monotonic()
        version = server.version().version
        assert version == 1 or asked < written + 10
        return version

    eventually(is_seen)


@pytest.mark.slow
def test_hidden_temporary_and_unfinished_files_are_passed_over(served, folder):
    whole = put(folder, "000000_0", id=[1]).read_bytes()
    for name in (
        *(".a.parquet", "_a.parquet", "_temporary/0/a.parquet", ".staging/a.parquet"),
        *("a.parquet.tmp", "a.parquet.bak", "a.parquet._COPYING_", "a.parquet~", "a.tmp.parquet"),
    ):
        put(folder, name, id=[99])
    (folder / "README").write_text("These are the exports of the day.")
    (folder / "empty.parquet").touch()
    (folder / "slow.parquet").write_bytes(whole[:-10])
    server = served()
    assert column(server.rows()) == [1]
    (folder / "slow.parquet").write_bytes(whole[:-5])
    assert server.version().version == 0
    (folder / "slow.parquet").write_bytes(whole)
    assert column(server.rows()) == [1, 1]


@pytest.mark.slow
def test_partitions_go_through_every_door_and_policy(serve, folder):
    duckdb.sql(
        "COPY (SELECT i AS id, 'secret' || i AS email, ['a/b c', 'é=%', NULL][i % 3 + 1] AS tenant,"
        " DATE '2024-01-01' + (i % 2)::INT AS day, 2020 + i % 2 AS year, '00' || i % 2 AS code"
        f" FROM range(12) t(i)) TO '{folder}'"
        " (FORMAT parquet, PARTITION_BY (tenant, day, year, code))"
    )
    source = f"read_parquet('{folder}/**/*.parquet', hive_partitioning = true)"
    expected = rows_of(duckdb.sql(f"FROM {source}").to_arrow_table())
    assert {row["day"] for row in expected} == {date(2024, 1, 1), date(2024, 1, 2)}
    policy = {"partitionFilter": {"tenant": "a/b c"}, "rowFilter": "id > 0", "hideColumns": "email"}
    server = serve({"t": as_parquet(folder), "part": as_parquet(folder, **policy)})
    part = [row for row in expected if row["tenant"] == "a/b c" and row["id"] > 0]
    part = rows_of([{k: v for k, v in row.items() if k != "email"} for row in part])
    for name, rows in (("t", expected), ("part", part)):
        assert server.rows(name) == server.rows(name, use_delta_format=True) == rows
        assert rows_of(downloaded_rows(server, name)) == rows
        for engine in ENGINES:
            assert rows_of(read(engine, server, name)) == rows, engine


@pytest.mark.slow
def test_a_partition_value_of_another_type_makes_its_column_text(served, folder):
    put(folder, "batch=1/a.parquet", id=[1], batch=[1])
    put(folder, "batch=2/a.parquet", id=[2], batch=[7])  # As in Spark, the path has the last word.
    server = served()
    assert server.rows() == [{"batch": 1, "id": 1}, {"batch": 2, "id": 2}]
    put(folder, "batch=late/a.parquet", id=[3])
    assert column(server.rows(), "batch") == ["1", "2", "late"]


@pytest.mark.slow
def test_types_that_delta_lacks_are_converted(served, folder):
    moment = datetime.fromisoformat("2024-05-06 07:08:09.123456")
    put(
        folder,
        "pandas.parquet",
        at=pa.array([moment], pa.timestamp("ns")),
        big=pa.array([2**64 - 1], pa.uint64()),
        small=pa.array([[255]], pa.list_(pa.uint8())),
        kind=pa.array(["x"]).dictionary_encode(),
    )
    server = served()
    rows = rows_of([{"at": moment, "big": Decimal(2**64 - 1), "small": [255], "kind": "x"}])
    assert server.rows() == rows_of(read("deltalake_gateway", server)) == rows
    (file,) = server.query(capabilities=DELTA).files
    stored = pq.read_schema(pa.BufferReader(requests.get(file["url"]).content))
    assert stored.field("at").type == pa.timestamp("us")


@pytest.mark.slow
def test_the_statistics_of_other_writers_hide_no_row(served, folder):
    folder.mkdir()
    columns = (
        "i AS id, (i / 4)::DECIMAL(9, 2) AS small, i::DECIMAL(30, 5) AS large, 'é' || i AS text,"
        " to_json([i]) AS json, DATE '0001-01-01' + i::INT AS old, 'infinity'::DATE AS never,"
        " make_timestamp(i)::TIMESTAMPTZ AS moment, i::TINYINT AS tiny, encode('x') AS raw"
    )
    for start in (0, 3):
        rows = f"SELECT {columns} FROM range({start}, {start + 3}) t(i)"
        duckdb.sql(f"COPY ({rows}) TO '{folder}/{start}.parquet'")
    put(folder, "ns.parquet", id=[9], exact=pa.array([1_999], pa.timestamp("ns", "UTC")))
    server = served(hideColumns="never")
    assert sorted(downloaded_rows(server)["id"].to_pylist()) == [0, 1, 2, 3, 4, 5, 9]
    for hint, count in (("small >= 0.75", 1), ("large <= 3", 2), ("text = 'é2'", 1)):
        # The last file has none of these columns, and so no statistics of them.
        assert len(server.query(capabilities=DELTA, predicateHints=[hint]).files) in (
            count,
            count + 1,
        )


@pytest.mark.slow
def test_nested_and_void_columns_grow(served, folder):
    put(folder, "a.parquet", id=[1], who=[{"name": "a"}], note=[None])
    server = served()
    assert server.version().version == 0
    put(folder, "b.parquet", id=[2], who=[{"age": 3}], note=["n"])
    assert rows_of(downloaded_rows(server)) == [
        {"id": 1, "note": None, "who": {"age": None, "name": "a"}},
        {"id": 2, "note": "n", "who": {"age": 3, "name": None}},
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "columns", "said"),
    [
        ("b.parquet", {"id": ["x"]}, "id is long in a.parquet, and string in b.parquet"),
        ("b.parquet", {"ID": [2]}, 'spelled "id" in a.parquet, and spelled "ID" in b.parquet'),
        ("k=1/b.parquet", {"id": [2]}, "a.parquet and k=1/b.parquet"),
    ],
)
def test_files_that_clash_are_named_until_one_goes(served, folder, tmp_path, name, columns, said):
    put(folder, "a.parquet", id=[1])
    server = served()
    assert server.version().version == 0
    put(folder, name, **columns)
    assert "Two files of this folder" in server.query().refusal()
    assert said in server.settled().log
    checked = run("check", "-c", "config-0.yaml", folder=tmp_path)
    assert said in checked.output + checked.log
    (folder / "a.parquet").unlink()
    assert server.query().names == ["b.parquet"]


@pytest.mark.slow
def test_a_table_of_another_format_is_refused_and_named(serve, tmp_path):
    signs = {
        "iceberg": ("metadata/00001-a.metadata.json", "an Iceberg table"),
        "hudi": (".hoodie/hoodie.properties", "a Hudi table"),
        "stream": ("_spark_metadata/0", "a Spark stream"),
    }
    for name, (sign, _) in signs.items():
        put(tmp_path / name, "data/a.parquet", id=[1])
        put(tmp_path / name, sign, id=[1])
    write_deltalake(tmp_path / "delta", pa.table({"id": [1], "k": ["data"]}), partition_by="k")
    put(tmp_path / "plain", "a.parquet", id=[1])
    put(tmp_path / "text", "a.csv", id=[1])
    tables = {name: tmp_path / name for name in (*signs, "plain", "text", "nothing")}
    tables |= {f"{name}_files": as_parquet(tmp_path / name) for name in (*signs, "delta", "text")}
    tables |= {f"{name}_part": as_parquet(tmp_path / name / "data") for name in signs}
    server = serve(tables | {"delta_part": as_parquet(tmp_path / "delta/k=data")})
    for name, (_, said) in signs.items():
        for table in (name, f"{name}_files", f"{name}_part"):
            assert said in server.query(table).refusal()
    assert "holds a Delta table" in server.query("delta_files").refusal()
    assert "inside a Delta table" in server.query("delta_part").refusal()
    assert "format: parquet" in server.query("plain").refusal()
    assert "CSV" in server.query("text").refusal()
    assert "CSV" in server.query("text_files").refusal()
    assert "empty or missing" in server.query("nothing").refusal()


@pytest.mark.slow
def test_no_link_leads_out_and_no_log_is_written_into_the_source(serve, folder, tmp_path):
    put(folder, "a.parquet", id=[1])
    inside = serve({"t": as_parquet(folder)}, rewriteLocation=str(folder / "scratch"))
    assert "among the table's own files" in inside.query().refusal()
    assert [path.name for path in folder.iterdir()] == ["a.parquet"]
    (folder / "b.parquet").symlink_to(put(tmp_path / "private", "b.parquet", id=[2]))
    copies = serve({"t": as_parquet(tmp_path / ".sharing-server/copies/v1")})
    assert "files of other tables" in copies.query().refusal()
    assert "link" in serve({"t": as_parquet(folder)}).query().refusal()


@pytest.mark.slow
def test_directory_access_is_refused(tmp_path):
    config = config_of({"t": as_parquet("s3://lake/exports", accessModes=["dir"])})
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    refused = run("serve", "-c", "config.yaml", folder=tmp_path)
    assert "accessModes: dir is for a Delta table" in refused.log
