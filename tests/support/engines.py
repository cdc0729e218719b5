"""Real engines as recipients, each through each door that it has. None of them may phone home."""

import importlib.util
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import chdb.session
import duckdb
import polars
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
    for name in ("httpfs", "avro", "iceberg", "delta"):
        package = Path(importlib.util.find_spec(f"duckdb_extension_{name}").origin).parent
        connection.load_extension(str(next(package.rglob("*.duckdb_extension"))))
    connection.sql("SET TimeZone = 'UTC'; SET enable_external_file_cache = false")
    return connection


@contextmanager
def duck():
    """Loading the extensions is slow, so all tests use one database, and leave nothing in it."""
    connection = _duckdb()
    try:
        yield connection
    finally:
        connection.sql("DETACH DATABASE IF EXISTS s; DETACH DATABASE IF EXISTS t")
        for (name,) in connection.sql("SELECT name FROM duckdb_secrets()").fetchall():
            connection.sql(f'DROP SECRET "{name}"')


def catalog_of(caller, share="s"):
    return RestCatalog("s", uri=f"{caller.endpoint}/iceberg", warehouse=share, token=caller.token)


def _snapshot(version):
    return None if version is None else FIRST_SNAPSHOT_ID + version


def pyiceberg_catalog(caller, share, table, version, where):
    scan = (
        catalog_of(caller, share)
        .load_table(("d", table))
        .scan(where, snapshot_id=_snapshot(version))
    )
    return scan.to_arrow()


def polars_catalog(caller, share, table, version, where):
    loaded = catalog_of(caller, share).load_table(("d", table))
    frame = polars.scan_iceberg(loaded, snapshot_id=_snapshot(version))
    return _collected(frame, where)


def polars_gateway(caller, share, table, version, where):
    access = access_of(caller)
    path, options = f"{access['root']}/{share}/d/{table}", storage_options(access)
    return _collected(polars.scan_delta(path, version=version, storage_options=options), where)


def _collected(frame, where):
    frame = frame if where == "true" else frame.filter(polars.sql_expr(where))
    return frame.collect().to_arrow(compat_level=polars.CompatLevel.oldest())


def deltalake_gateway(caller, share, table, version, where):
    access = access_of(caller)
    opened = DeltaTable(f"{access['root']}/{share}/d/{table}", version, storage_options(access))
    return pa.table(
        QueryBuilder().register("t", opened).execute(f"SELECT * FROM t WHERE {where}").read_all()
    )


def duckdb_catalog(caller, share, table, version, where, select="*"):
    with duck() as connection:
        uri = f"{caller.endpoint}/iceberg"
        connection.sql(
            f"ATTACH '{share}' AS s (TYPE iceberg, ENDPOINT '{uri}', TOKEN '{caller.token}')"
        )
        at = "" if version is None else f"AT (VERSION => {_snapshot(version)})"
        return connection.sql(
            f'SELECT {select} FROM s.d."{table}" {at} WHERE {where}'
        ).to_arrow_table()


def give_keys(connection, endpoint, key, secret):
    connection.sql(
        f"CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', REGION 'us-east-1', "
        f"ENDPOINT '{urlsplit(endpoint).netloc}', URL_STYLE path, USE_SSL false)"
    )


def duckdb_gateway(caller, share, table, version, where, select="*"):
    access = access_of(caller)
    keys = (access[name] for name in ("endpoint", "accessKeyId", "secretAccessKey"))
    with duck() as connection:
        give_keys(connection, *keys)
        connection.sql(f"ATTACH '{access['root']}/{share}/d/{table}' AS t (TYPE delta)")
        at = "" if version is None else f"AT (VERSION => {version})"
        return connection.sql(f"SELECT {select} FROM t {at} WHERE {where}").to_arrow_table()


def _clickhouse(statements, query):
    with closing(chdb.session.Session()) as session:
        for statement in (
            "SET session_timezone = 'UTC', s3_use_adaptive_timeouts = 0",
            *statements,
        ):
            session.query(statement)
        return pa.ipc.open_stream(session.query(query, "ArrowStream").bytes()).read_all()


def clickhouse_catalog(caller, share, table, version, where, select="*"):
    statements = [
        "SET allow_database_iceberg = 1",
        f"CREATE DATABASE s ENGINE = DataLakeCatalog('{caller.endpoint}/iceberg') SETTINGS "
        f"catalog_type = 'rest', warehouse = '{share}', "
        f"auth_header = 'Authorization: Bearer {caller.token}'",
    ]
    at = "" if version is None else f"SETTINGS iceberg_snapshot_id = {_snapshot(version)}"
    return _clickhouse(statements, f"SELECT {select} FROM s.`d.{table}` WHERE {where} {at}")


def clickhouse_gateway(caller, share, table, version, where, select="*"):
    access = access_of(caller)
    url = f"{access['endpoint']}/{access['root'].removeprefix('s3://')}/{share}/d/{table}"
    source = f"deltaLake('{url}', '{access['accessKeyId']}', '{access['secretAccessKey']}')"
    at = "" if version is None else f"SETTINGS delta_lake_snapshot_version = {version}"
    return _clickhouse([], f"SELECT {select} FROM {source} WHERE {where} {at}")


ENGINES = {
    each.__name__: each
    for each in (
        *(pyiceberg_catalog, polars_catalog, duckdb_catalog, clickhouse_catalog),
        *(deltalake_gateway, polars_gateway, duckdb_gateway, clickhouse_gateway),
    )
}


def read(engine, caller, table="t", *, share="s", version=None, where="true", **more):
    """The rows of SHARE.d.TABLE, as an Arrow table."""
    return ENGINES[engine](caller, share, table, version, where, **more)
