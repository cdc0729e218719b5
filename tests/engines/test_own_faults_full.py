"""What engines get wrong under a filter with no server at all, and what the server cures."""

from math import nan

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog

from tests.support.engines import (
    InPolars,
    InPyIceberg,
    catalog_of,
    duck,
    in_clickhouse,
    in_deltalake,
    in_duckdb,
)
from tests.support.filters import READERS, Condition, InArrow, differences
from tests.support.logs import Log, field, metadata, protocol


def iceberg_table(folder, schema):
    catalog = InMemoryCatalog("own", warehouse=folder.as_uri())
    catalog.create_namespace("d")
    return catalog.create_table("d.t", schema)


def test_a_footer_that_hides_nan(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # ClickHouse reads local tables from its working folder.
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("x", "double")))
    log.commit(log.data("a.parquet", id=[1, 2, 3], x=[4, nan, 4]))
    file, server = log.root / "a.parquet", serve({"t": log})
    conditions = [Condition("x", operator, pa.scalar(4.0)) for operator in ("<>", ">")]
    (iceberg := iceberg_table(tmp_path, pq.read_schema(file))).add_files([str(file)])
    with duck() as connection, in_clickhouse(f"deltaLakeLocal('{log}')") as clickhouse:
        directly = {
            "pyiceberg": InPyIceberg(iceberg, None),
            "polars": InPolars(polars.scan_delta(str(log))),
            "deltalake": in_deltalake(DeltaTable(log.root)),
            "deltalakes": InArrow(DeltaTable(log.root).to_pyarrow_table),
            "duckdb": in_duckdb(connection, f"delta_scan('{log}')"),
            "clickhouse": clickhouse,
        }
        lost = {engine: differences(opened, conditions) for engine, opened in directly.items()}
    assert [engine for engine in lost if not lost[engine]] == ["polars"]
    for reader, opening in READERS.items():
        with opening(server, "s", "t", None) as opened:
            assert not differences(opened, conditions), reader


def test_pyiceberg_misreads_partition_columns_that_files_lack(serve, tmp_path):
    rows = pa.table({"id": [1, 2], "p": [7, None]})
    with (own := iceberg_table(tmp_path / "own", rows.schema)).update_spec() as spec:
        spec.add_identity("p")
    own.append(rows)
    for file in tmp_path.rglob("*.parquet"):  # As in Hive and Delta, files lack the column.
        pq.write_table(pq.ParquetFile(file).read(["id"]), file)
    write_deltalake(tmp_path / "t", rows, partition_by=["p"])

    def ids(table):
        scans = table.scan("p = 7", ("id",)), table.scan("p <> 7")
        return [scan.to_arrow()["id"].to_pylist() for scan in scans]

    assert ids(own) == [[], [2]]
    assert ids(catalog_of(serve({"t": tmp_path / "t"})).load_table("d.t")) == [[1], []]


def test_the_delta_kernel_tells_the_zeros_of_partitions_apart(tmp_path):
    about = metadata(field("id", "long"), field("x", "double"), partition_by=["x"])
    log = Log(tmp_path / "t", protocol(), about)
    log.commit(*(log.data(f"{n}", {"x": text}, id=[n]) for n, text in enumerate(["0.0", "-0.0"])))
    with duck() as connection:
        for opened in (
            in_deltalake(DeltaTable(log.root)),
            in_duckdb(connection, f"delta_scan('{log}')"),
        ):
            found = differences(opened, [Condition("x", "=", pa.scalar(0.0))])
            assert found == ["x = 0.0: 1 rows of 2"]


def test_clickhouse_cannot_compare_the_binary_columns_of_delta_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = Log(tmp_path / "t", protocol(), metadata(field("x", "binary")))
    log.commit(log.data("a", x=[b"a"]))
    with in_clickhouse(f"deltaLakeLocal('{log}')") as opened:
        assert len(opened.rows("true")) == 1
        with pytest.raises(Exception, match="Invalid comparison"):
            opened.rows("x < 'b'")
