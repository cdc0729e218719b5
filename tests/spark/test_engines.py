"""Every engine, through each door that it has, gives the values that Spark reads directly."""

import itertools
import json
import re
from functools import cache, partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.spark.tables import SparkTable, collected, read_leniently
from tests.support.corpus import WITH_DATA, WITH_EVERY_TYPE, shared, unpack
from tests.support.edge_tables import edge_tables
from tests.support.engines import ENGINES, FIRST_SNAPSHOT_ID, read
from tests.support.filters import Condition, as_sql, conditions_on, some_of
from tests.support.gateway import CATALOG
from tests.support.leaks import copies_in
from tests.support.manual import reading_examples, shared_as_in_the_manual
from tests.support.pitfalls import PITFALLS
from tests.support.shares import downloaded_rows, serving
from tests.support.stored import STORED
from tests.support.values import plain_rows

OTHER_WRITERS = {
    re.sub(r"\W+", "_", name.lower()): stored
    for name, stored in STORED.items()
    if stored.spark_reads
    and name not in ("a missing variant, nested", "a null variant beside a value")
}
BEYOND_CLICKHOUSE = {
    "far_dates": ("clickhouse_catalog", "clickhouse_gateway"),
    "a_far_partition": ("clickhouse_catalog",),
}
WRITTEN_BY_SPARK = ("vectors", "sidecars", "shredded", "iceberg_v2", "iceberg_v3")
CORPUS = [*map(shared, WITH_DATA)]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def roots(tmp_path_factory, written):
    folder = unpack(tmp_path_factory.mktemp("engines") / "lake")
    roots = {shared(name): folder / name for name in WITH_DATA}
    roots |= {name: stored.write(folder / name).root for name, stored in OTHER_WRITERS.items()}
    for name, write in PITFALLS.items():
        write(roots.setdefault(name, folder / name))
    return roots | {name: written(name).root for name in WRITTEN_BY_SPARK}


@pytest.fixture(scope="module")
def servers(roots, minio, tmp_path_factory):
    stored = {name: minio.upload(roots[name], f"engines/{name}") for name in CORPUS}
    servers = {
        "local": serving(tmp_path_factory.mktemp("local"), roots, rewriteLocation="copies"),
        "minio": serving(
            tmp_path_factory.mktemp("s3"),
            stored,
            minio.env,
            rewriteLocation="s3://lake/engine-copies",
        ),
    }
    yield servers
    for server in servers.values():
        server.stop()


@pytest.fixture(scope="module")
def as_arrow(spark, tmp_path_factory):
    def as_arrow(frame):
        """Through Parquet, which holds every value that Spark can."""
        path = tmp_path_factory.mktemp("rows") / "rows"
        with SparkTable(spark, None).configured(
            "spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS"
        ):
            frame.coalesce(1).write.parquet(str(path))
        return pq.read_table(path)

    return as_arrow


@pytest.fixture(scope="module")
def direct(spark, roots, as_arrow):
    @cache
    def direct(name):
        with read_leniently(SparkTable(spark, roots[name])) as frame:
            voids = [name for name, kind in frame.dtypes if kind == "void"]
            return as_arrow(frame.drop(*voids)), frame.schema.jsonValue()

    return direct


@pytest.fixture(scope="module")
def catalog(spark):
    @cache
    def catalog(server):
        name = f"iceberg{next(_numbers)}"
        options = {"type": "rest", "uri": f"{server.endpoint}/iceberg", "warehouse": "s"}
        options |= {"token": server.token, "cache-enabled": "false"}
        spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
        for key, value in options.items():
            spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)
        return name

    return catalog


@pytest.mark.parametrize(
    ("store", "name"),
    [
        *(("local", n) for n in (*CORPUS, *OTHER_WRITERS, *PITFALLS, *WRITTEN_BY_SPARK)),
        *(("minio", n) for n in CORPUS),
    ],
)
def test_values(spark, servers, direct, catalog, as_arrow, store, name):
    server, (expected, schema) = servers[store], direct(name)

    readers = {engine: partial(read, engine, server, share=name) for engine in ENGINES}
    readers["spark_catalog"] = lambda: as_arrow(spark.table(f"{catalog(server)}.d.`{name}`"))
    readers["download"] = partial(downloaded_rows, server, name)
    lacking = [
        f["name"]
        for f in schema["fields"]
        if re.search('"variant"|"interval ', json.dumps(f["type"]))
    ]
    if lacking:  # Iceberg has neither type, and DuckDB and ClickHouse take neither from Delta.
        assert re.search("variantType|interval", server.get(f"{CATALOG}/d/tables/{name}").text)
        readers = {
            each: readers[each] for each in ("deltalake_gateway", "polars_gateway", "download")
        }
        expected = expected.drop_columns(lacking)
    for engine, rows in readers.items():
        if engine in BEYOND_CLICKHOUSE.get(name, ()):
            with pytest.raises(Exception, match="Date32"):
                rows()
            continue
        # ClickHouse has no null lists or structs, and PyIceberg loses those that hold structs.
        lossy = engine.startswith(("clickhouse", "pyiceberg"))
        assert plain_rows(rows().select(expected.schema.names), lossy) == plain_rows(
            expected, lossy
        ), engine


def test_spark_travels_counts_and_filters_rightly(spark, servers, written, catalog):
    table, name = written("vectors"), f"{catalog(servers['local'])}.d.vectors"
    for version in (2, table.latest - 1):
        ours = spark.sql(f"SELECT * FROM {name} VERSION AS OF {FIRST_SNAPSHOT_ID + version}")
        assert collected(ours) == collected(table.read(versionAsOf=version))
    at_its_time = spark.sql(f"SELECT * FROM {name} TIMESTAMP AS OF '{table.time_of(2)}'")
    assert collected(at_its_time) == collected(table.read(versionAsOf=2))
    with pytest.raises(Exception, match="not a parent ancestor"):
        span = {
            "start-snapshot-id": FIRST_SNAPSHOT_ID + 1,
            "end-snapshot-id": FIRST_SNAPSHOT_ID + 3,
        }
        spark.read.options(**span).table(name).collect()


def test_spark_takes_no_aggregate_from_widened_bounds(spark, table, serve, catalog):
    table.create(columns="id BIGINT, at TIMESTAMP")
    table.sql("INSERT INTO THIS VALUES (1, TIMESTAMP '2020-01-01 00:00:00.000900'), (2, NULL)")
    shared = spark.table(f"{catalog(serve({'t': table}))}.d.t")  # INT96, handed out as it is.
    for frame in (
        lambda f: f.selectExpr("max(at) a", "min(at) b", "count(*) n"),
        lambda f: f.where("at > '2020-01-01 00:00:00.0005'"),
    ):
        assert collected(frame(shared)) == collected(frame(table.read()))


def lost_to_filters(frame, conditions):
    """The conditions that keep another number of rows than they do of the full read."""
    tests = [as_sql(condition, "spark") for condition in conditions]
    whole = frame.localCheckpoint().selectExpr(*(f"count_if({test})" for test in tests)).first()
    found = (frame.where(test).count() for test in tests)
    return [str(c) for c, one, other in zip(conditions, found, whole, strict=True) if one != other]


def test_no_filter_of_spark_loses_a_row(spark, catalog, serve, tmp_path):
    tables = edge_tables(tmp_path)
    server = serve(tables, rewriteLocation="copies")
    for name, version in (*((name, None) for name in tables), ("originals", 2)):
        at = "" if version is None else f"VERSION AS OF {FIRST_SNAPSHOT_ID + version}"
        frame = spark.sql(f"SELECT * FROM {catalog(server)}.d.{name} {at}")
        conditions = conditions_on(downloaded_rows(server, name, version=version))
        conditions = [each for each in conditions if not each.is_with_zero]
        assert not lost_to_filters(frame, some_of(conditions, 12, name)), name


def test_spark_loses_a_negative_zero_of_its_own_iceberg_tables(spark, tmp_path):
    spark.conf.set("spark.sql.catalog.own", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in {"type": "hadoop", "warehouse": str(tmp_path)}.items():
        spark.conf.set(f"spark.sql.catalog.own.{key}", value)
    spark.range(1).selectExpr("double('-0.0') AS x").writeTo("own.d.t").create()
    assert lost_to_filters(spark.table("own.d.t"), [Condition("x", ">=", pa.scalar(0.0))])


def test_no_filter_of_spark_loses_a_row_of_the_corpus(spark, catalog, servers):
    server = servers["local"]
    for name in map(shared, WITH_EVERY_TYPE):
        conditions = some_of(conditions_on(downloaded_rows(server, name)), 4, name)
        assert not lost_to_filters(spark.table(f"{catalog(server)}.d.`{name}`"), conditions), name


def test_spark_reads_each_version_of_a_table_that_is_renamed_by_case(spark, catalog, servers):
    name = f"{catalog(servers['local'])}.d.mapped_and_renamed_by_case"
    for version, ids in ((1, [1]), (2, [1]), (3, [1, 2])):
        columns = f"sku, item.code, area FROM {name} VERSION AS OF {FIRST_SNAPSHOT_ID + version}"
        found = sorted(map(tuple, spark.sql(f"SELECT {columns}").collect()))
        assert found == [(f"sku {id}", f"code {id}", f"area {id}") for id in ids]


def test_spark_reads_the_partition_summaries(spark, catalog, servers):
    name = f"{catalog(servers['local'])}.d.every_kind_of_partition"
    (summaries,) = spark.sql(f"SELECT partition_summaries FROM {name}.manifests").first()
    assert all(each.contains_null and each.lower_bound == each.upper_bound for each in summaries)
    assert [each.lower_bound for each in summaries] == [
        *("a b/é=%", "-7", "0", str(-(2**62)), "true", "1969-12-31"),
        *("2024-03-01T08:00:00.500001+00:00", "-2.50", str(10**37)),
    ]


def test_sparks_own_files_are_not_copied(table, serve, tmp_path):
    columns = "id BIGINT, at TIMESTAMP, d DECIMAL(9,2), l ARRAY<STRING>, m MAP<STRING, BOOLEAN>"
    table.create(columns=columns)
    table.sql("INSERT INTO THIS VALUES (1, current_timestamp(), 1.5, array('a'), map('k', true))")
    table.sql("UPDATE THIS SET id = 2")
    server = serve({"t": table}, rewriteLocation="copies")
    assert all(read(engine, server)["id"].to_pylist() == [2] for engine in ENGINES)
    assert not copies_in(tmp_path)


def test_the_manuals_snippet(spark, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared_as_in_the_manual(start, tmp_path)
    first, *snippets = reading_examples()
    exec(first + next(each for each in snippets if "spark" in each), names := {"spark": spark})
    assert len(names["rows"]) == 3
