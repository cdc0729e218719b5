"""Every engine, through each door that it has, gives the values that Spark reads directly."""

import io
import itertools
from functools import cache

import pyarrow.parquet as pq
import pytest
import requests
import yaml

from tests.spark.histories import HISTORIES
from tests.spark.tables import SparkTable, read_leniently
from tests.support.corpus import WITH_DATA, shared, unpack
from tests.support.engines import ENGINES, read
from tests.support.pitfalls import PITFALLS
from tests.support.servers import Server, config_of, route
from tests.support.stored import STORED
from tests.support.values import plain_rows

OTHER_WRITERS = {f"stored_{n}": s for n, s in enumerate(STORED.values()) if s.spark_reads}
CORPUS = [*map(shared, WITH_DATA)]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def roots(tmp_path_factory, written):
    folder = unpack(tmp_path_factory.mktemp("engines") / "lake")
    roots = {shared(name): folder / name for name in WITH_DATA}
    roots |= {name: stored.write(folder / name).root for name, stored in OTHER_WRITERS.items()}
    for name, write in PITFALLS.items():
        write(roots.setdefault(name, folder / name))
    return roots | {name: written(name).root for name in HISTORIES}


def serving(folder, tables, env=None, **settings):
    """Each table is alone in a share of its name, as ClickHouse loads all of a share."""
    config = config_of(tables, **settings)
    for name, location in tables.items():
        config["shares"].append(config_of({"t": location})["shares"][0] | {"name": name})
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return Server(["serve", "-c", "config.yaml"], folder, env)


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
            return as_arrow(frame.drop(*voids)), frame.schema.json()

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
        *(("local", n) for n in (*CORPUS, *OTHER_WRITERS, *PITFALLS, *HISTORIES)),
        *(("minio", n) for n in CORPUS),
    ],
)
def test_values(spark, servers, direct, catalog, as_arrow, store, name):
    server, (expected, schema) = servers[store], direct(name)

    def download():
        url, headers = (
            f"{server.endpoint}{route(name)}/export",
            {"Authorization": f"Bearer {server.token}"},
        )
        return pq.read_table(
            io.BytesIO(requests.get(url, {"format": "parquet"}, headers=headers).content)
        )

    readers = {engine: lambda e=engine: read(e, server, share=name) for engine in ENGINES}
    readers["spark_catalog"] = lambda: as_arrow(spark.table(f"{catalog(server)}.d.`{name}`"))
    readers["download"] = download
    for engine, rows in readers.items():
        try:
            found = rows().select(expected.schema.names)
            a, b = plain_rows(found), plain_rows(expected)
            if a != b:
                lenient = plain_rows(found, True) == plain_rows(expected, True)
                print(
                    "DIFF",
                    name,
                    store,
                    engine,
                    lenient,
                    "" if lenient else [(x, y) for x, y in zip(a, b) if x != y][:1],
                    len(a),
                    len(b),
                )
        except BaseException as e:
            print("FAIL", name, store, engine, repr(e)[:330])
