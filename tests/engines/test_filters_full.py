"""A filter gives what it gives of the full read: no bound that a door hands out hides a row.

Each reader gets its own sample of the conditions. MORE_FILTERS=10 runs ten times as many.
"""

from functools import cache, partial

import polars
import pyarrow.parquet as pq
import pytest

from tests.support.corpus import WITH_DATA, shared, unpack
from tests.support.edge_tables import edge_tables
from tests.support.engines import InPolars, duck, in_clickhouse, in_duckdb
from tests.support.filters import (
    READERS,
    InArrow,
    can_be_a_hint,
    conditions_on,
    differences,
    key_of,
    some_of,
)
from tests.support.logs import Log, add
from tests.support.servers import DELTA
from tests.support.shares import download, downloaded_rows

EDGES = {
    "originals": 24,
    "partitions": 16,
    "partitions_of_floats_and_wide_decimals": 6,
    "by_deltalake": 6,
    "hidden_column": 8,
    "row_filter": 4,
    "with_deletion_vectors": 4,
    "far_years": 3,
    "far_years_copied": 3,
}
"""How many conditions each reader runs on each table."""
CORPUS = [shared(name) for name, rows in WITH_DATA.items() if rows and "variant" not in name]
every_reader = pytest.mark.parametrize("reader", READERS)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    corpus = unpack(tmp_path_factory.mktemp("corpus"))
    edges = edge_tables(tmp_path_factory.mktemp("lake"))
    return edges | {shared(name): corpus / name for name in WITH_DATA}


@pytest.fixture(scope="module")
def whole(server):
    return cache(lambda name, version=None: downloaded_rows(server, name, version=version))


def is_beyond(reader, condition, partition_columns):
    """Whether the reader gets a condition wrong by itself, as test_own_faults_full.py shows."""
    value = None if condition.value is None else condition.value.as_py()
    is_partition = condition.column in partition_columns
    return {
        "pyiceberg_catalog": is_partition and condition.operator == "<>",
        "clickhouse_gateway": isinstance(value, bytes),
        "deltalake_gateway": is_partition and condition.is_with_zero,
        "duckdb_gateway": is_partition and condition.is_with_zero,
        "python_client": not can_be_a_hint(condition),
    }.get(reader, False)


def wrong_filters(server, reader, name, rows, count, version=None):
    partitions = server.metadata(name, DELTA).metadata["partitionColumns"]
    left = [each for each in conditions_on(rows) if not is_beyond(reader, each, partitions)]
    conditions = some_of(left, count, f"{reader} {name} {version}")
    assert conditions
    with READERS[reader](server, name, "t", version) as opened:
        return differences(opened, conditions)


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        (reader, name)
        for reader in READERS
        for name in EDGES
        if not (name.startswith("far_years") and reader.startswith(("clickhouse", "python")))
    ],
)
def test_values_at_the_edges(server, whole, reader, name):
    rows = whole(name).drop_columns([c for c in ("id", "pin") if c in whole(name).schema.names])
    assert not wrong_filters(server, reader, name, rows, EDGES[name])


@every_reader
def test_an_earlier_version(server, whole, reader):
    assert len(whole("originals", 2)) < len(whole("originals"))
    assert not wrong_filters(server, reader, "originals", whole("originals", 2), 4, version=2)


@pytest.mark.parametrize("name", CORPUS)
def test_the_corpus(server, whole, name):
    rows = whole(name)
    able = [reader for reader in READERS if reader != "python_client" or key_of(rows)]
    for reader in some_of(able, 2, name):
        assert not wrong_filters(server, reader, name, rows, 2), reader


@pytest.mark.parametrize("name", ["hidden_column", "by_deltalake", "partitions", "far_years"])
def test_a_parquet_download(server, whole, tmp_path, name):
    (file := tmp_path / "rows.parquet").write_bytes(download(server, name))
    conditions = conditions_on(whole(name))
    with duck() as connection, in_clickhouse(f"file('{file}')") as clickhouse:
        readers = [
            InArrow(partial(pq.read_table, file)),
            InPolars(polars.scan_parquet(file)),
            in_duckdb(connection, f"'{file}'"),
            *([] if name == "far_years" else [clickhouse]),
        ]
        for number, opened in enumerate(readers):
            assert not differences(opened, some_of(conditions, 60, number)), opened


@pytest.mark.parametrize("reader", ["pyiceberg_catalog", "deltalake_gateway", "deltalakes_dataset"])
def test_every_string_is_found(server, whole, reader):
    """Writers cut a long maximum short, and what is cut off may be the greatest of characters."""
    for name in ("originals", "by_deltalake"):
        conditions = conditions_on(whole(name).select(["c_string"]))
        with READERS[reader](server, name, "t", None) as opened:
            assert not differences(opened, [each for each in conditions if each.operator == "="])


@every_reader
def test_a_wrong_bound_is_noticed(serve, tmp_path, reader):
    log = Log(tmp_path / "t")
    size = log.data("a", id=[1, 9])["add"]["size"]
    stats = {"minValues": {"id": 1}, "maxValues": {"id": 5}, "nullCount": {"id": 0}}
    log.commit(add("a", {"numRecords": 2} | stats, size=size), log.data("b", id=[20]))
    server = serve({"t": log})
    conditions = [each for each in conditions_on(downloaded_rows(server)) if each.operator == "="]
    with READERS[reader](server, "s", "t", None) as opened:
        assert differences(opened, conditions) == ["id = 9: 0 rows of 1"]
