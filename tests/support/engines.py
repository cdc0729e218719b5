"""Real engines as recipients, each through each door that it has. None of them may phone home.

Polars and ClickHouse are imported where they are used, as `make test` collects tests without them.
"""

import importlib.util
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.catalog.rest import RestCatalog

from tests.support.gateway import access_of, storage_options

FIRST_SNAPSHOT_ID = 10**12


@cache
def _duckdb():
    """With the extensions that were installed from PyPI, and no way to fetch others."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    for name in ("httpfs", "avro", "iceberg", "delta", "excel"):
        package = Path(importlib.util.find_spec(f"duckdb_extension_{name}").origin).parent
        connection.load_extension(str(next(package.rglob("*.duckdb_extension"))))
    connection.sql("SET GLOBAL TimeZone = 'UTC'; SET enable_external_file_cache = false")
    return connection


@contextmanager
def duck():
    """Loading the extensions is slow, so all tests use one database, and leave nothing in it.

    Each gets a connection of its own, as one may send a catalog's requests to an earlier catalog.
    """
    connection = _duckdb().cursor()
    # A nested use would drop the outer one's keys, and without any the Delta reader looks for some.
    assert not connection.sql("FROM duckdb_secrets()").fetchall()
    try:
        yield connection
    finally:
        connection.sql("DETACH DATABASE IF EXISTS s; DETACH DATABASE IF EXISTS t")
        for (name,) in connection.sql("SELECT name FROM duckdb_secrets()").fetchall():
            connection.sql(f'DROP SECRET "{name}"')
        connection.close()


def catalog_of(caller, share="s"):
    return RestCatalog("s", uri=f"{caller.endpoint}/iceberg", warehouse=share, token=caller.token)


def _snapshot(version):
    return None if version is None else FIRST_SNAPSHOT_ID + version


@dataclass(frozen=True)
class InPyIceberg:
    """A table that PyIceberg has loaded."""

    table: object
    snapshot_id: int | None

    def rows(self, where):
        return self.table.scan(where, snapshot_id=self.snapshot_id).to_arrow()


@dataclass(frozen=True)
class InPolars:
    """A table that Polars is ready to scan."""

    frame: object

    def rows(self, where):
        import polars

        frame = self.frame if where == "true" else self.frame.filter(polars.sql_expr(where))
        return frame.collect().to_arrow(compat_level=polars.CompatLevel.oldest())


@dataclass(frozen=True)
class InSql:
    """A table that an engine has opened for queries in SQL."""

    dialect: str
    run: Callable[[str], pa.Table]
    source: str

    def rows(self, where, select="*"):
        return self.run(f"SELECT {select} FROM {self.source} WHERE {where}")


def in_deltalake(table):
    query = QueryBuilder().register("t", table)
    return InSql("datafusion", lambda sql: pa.table(query.execute(sql).read_all()), "t")


def in_duckdb(connection, source):
    return InSql("duckdb", lambda sql: connection.sql(sql).to_arrow_table(), source)


@contextmanager
def in_clickhouse(source, *statements):
    def run(sql):
        return pa.ipc.open_stream(session.query(sql, "ArrowStream").bytes()).read_all()

    import chdb.session

    with closing(chdb.session.Session()) as session:
        session.query("SET session_timezone = 'UTC', s3_use_adaptive_timeouts = 0")
        for statement in statements:
            session.query(statement)
        yield InSql("clickhouse", run, source)


def through_the_gateway(caller, share, table, version):
    """The table as `deltalake` opens it."""
    access = access_of(caller)
    return DeltaTable(f"{access['root']}/{share}/d/{table}", version, storage_options(access))


def give_keys(connection, endpoint, key, secret):
    connection.sql(
        f"CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', REGION 'us-east-1', "
        f"ENDPOINT '{urlsplit(endpoint).netloc}', URL_STYLE path, USE_SSL false)"
    )


def pyiceberg_catalog(caller, share, table, version):
    yield InPyIceberg(catalog_of(caller, share).load_table(("d", table)), _snapshot(version))


def polars_catalog(caller, share, table, version):
    import polars

    loaded = catalog_of(caller, share).load_table(("d", table))
    yield InPolars(polars.scan_iceberg(loaded, snapshot_id=_snapshot(version)))


def polars_gateway(caller, share, table, version):
    import polars

    access = access_of(caller)
    path, options = f"{access['root']}/{share}/d/{table}", storage_options(access)
    yield InPolars(polars.scan_delta(path, version=version, storage_options=options))


def deltalake_gateway(caller, share, table, version):
    yield in_deltalake(through_the_gateway(caller, share, table, version))


def duckdb_catalog(caller, share, table, version):
    with duck() as connection:
        uri = f"{caller.endpoint}/iceberg"
        connection.sql(
            f"ATTACH '{share}' AS s (TYPE iceberg, ENDPOINT '{uri}', TOKEN '{caller.token}')"
        )
        at = "" if version is None else f"AT (VERSION => {_snapshot(version)})"
        yield in_duckdb(connection, f's.d."{table}" {at}')


def duckdb_gateway(caller, share, table, version):
    access = access_of(caller)
    keys = (access[name] for name in ("endpoint", "accessKeyId", "secretAccessKey"))
    with duck() as connection:
        give_keys(connection, *keys)
        connection.sql(f"ATTACH '{access['root']}/{share}/d/{table}' AS t (TYPE delta)")
        yield in_duckdb(connection, "t" if version is None else f"t AT (VERSION => {version})")


def clickhouse_catalog(caller, share, table, version):
    statements = [
        "SET allow_database_iceberg = 1",
        f"CREATE DATABASE s ENGINE = DataLakeCatalog('{caller.endpoint}/iceberg') SETTINGS "
        f"catalog_type = 'rest', warehouse = '{share}', "
        f"auth_header = 'Authorization: Bearer {caller.token}'",
    ]
    at = [] if version is None else [f"SET iceberg_snapshot_id = {_snapshot(version)}"]
    with in_clickhouse(f"s.`d.{table}`", *statements, *at) as opened:
        yield opened


def clickhouse_gateway(caller, share, table, version):
    access = access_of(caller)
    url = f"{access['endpoint']}/{access['root'].removeprefix('s3://')}/{share}/d/{table}"
    source = f"deltaLake('{url}', '{access['accessKeyId']}', '{access['secretAccessKey']}')"
    at = [] if version is None else [f"SET delta_lake_snapshot_version = {version}"]
    with in_clickhouse(source, *at) as opened:
        yield opened


ENGINES = {
    each.__name__: contextmanager(each)
    for each in (
        *(pyiceberg_catalog, polars_catalog, duckdb_catalog, clickhouse_catalog),
        *(deltalake_gateway, polars_gateway, duckdb_gateway, clickhouse_gateway),
    )
}
"""Each opens SHARE.d.TABLE at a version, for any number of queries."""


def read(engine, caller, table="t", *, share="s", version=None, where="true", **more):
    """The rows of SHARE.d.TABLE, as an Arrow table."""
    with ENGINES[engine](caller, share, table, version) as opened:
        return opened.rows(where, **more)
