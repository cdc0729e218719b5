"""Deliveries to MinIO and Azurite, which verify signatures, as real engines read them."""

import json
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest
import yaml
from azure.storage.blob import generate_container_sas
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table import StaticTable

from tests.support.administered import table_path
from tests.support.azurite import ACCOUNT, ACCOUNT_KEY, CONTAINER
from tests.support.edge_tables import edge_tables
from tests.support.engines import InPyIceberg, InSql, duck, give_keys, in_deltalake
from tests.support.features import People
from tests.support.filters import conditions_on, differences, some_of
from tests.support.minio import KEY, SECRET
from tests.support.odd_types import with_odd_type
from tests.support.processes import eventually
from tests.support.push import ORDERS, PUSHING, batch_rows, reached, rows_for, serve_orders
from tests.support.rows import deltalake_rows, rows_of
from tests.support.shares import downloaded_rows

ODD = ("nested_variant", "nested_interval", "void_column", "struct_of_void", "narrow_keys")


def in_minio(minio, prefix, **keys):
    options = {"access_key_id": KEY, "secret_access_key": SECRET}
    return {
        "location": f"s3://lake/{prefix}",
        "endpoint": minio.endpoint,
        "options": options,
    } | keys


def iceberg_table(minio, folder):
    hint = minio.client.get_object(Bucket="lake", Key=f"{folder}/metadata/version-hint.text")
    options = {"endpoint": minio.endpoint, "access-key-id": KEY, "secret-access-key": SECRET}
    return StaticTable.from_metadata(
        f"s3://lake/{folder}/metadata/v{int(hint['Body'].read())}.metadata.json",
        {f"s3.{key}": value for key, value in options.items()} | {"s3.region": "us-east-1"},
    )


def scanned(connection, format, folder):
    """Opens a table in DuckDB. Without keys, its Delta reader would ask a metadata service."""

    def run(sql):
        assert connection.sql("FROM duckdb_secrets()").fetchall()
        return connection.sql(sql).to_arrow_table()

    return InSql("duckdb", run, f"{format}_scan('s3://lake/{folder}')")


def texts(rows, like):
    """Rows in the types of others, in a form in which NaN is NaN and any year can be had."""
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.register("found", pa.table(rows).select(like.schema.names).cast(like.schema))
        return sorted(connection.sql("SELECT found::VARCHAR FROM found").fetchall())


def test_values_and_filters_in_delta_and_iceberg(serve, minio, tmp_path):
    edges = edge_tables(tmp_path)
    tables = {name: edges[name] for name in ("with_deletion_vectors", "partitions", "far_years")}
    tables["people"] = People(tmp_path / "people")
    # PyIceberg reads a null list of structs as an empty one, so there is none.
    nested = {"id": [1, 2], "a.b c": [[{"x": 1}], []], "é": [{"y": [1.5, None]}, None]}
    write_deltalake(tmp_path / "nested", pa.table(nested))
    tables |= {"né+s%20ted": tmp_path / "nested", "nested": tmp_path / "nested"}
    tables |= {name: with_odd_type(tmp_path / name, name) for name in ODD}
    options = {"access_key_id": KEY, "secret_access_key": "${env:SECRET}"}
    formats = ("delta", "iceberg")
    entries = {f: in_minio(minio, f"edges-{f}", format=f, options=options) for f in formats}
    (tmp_path / "recipients").mkdir()
    file = {"version": 1, "shares": ["s"], "destinations": entries}
    (tmp_path / "recipients/acme.yaml").write_text(yaml.safe_dump(file))
    server = serve(tables, env={"SECRET": SECRET}, **PUSHING)
    eventually(lambda: server.audited("delivery") >= 2 * len(tables), 90)
    assert {r["outcome"] for r in server.audit()} == {"ok"}, server.log

    del tables["né+s%20ted"]
    assert minio.client.list_objects_v2(Bucket="lake", Prefix="edges-delta/s/d/né+s%20ted/data/")[
        "KeyCount"
    ]
    with duck() as connection:
        give_keys(connection, minio.endpoint, KEY, SECRET)
        for name in tables:
            expected, delta = downloaded_rows(server, name), f"s3://lake/edges-delta/s/d/{name}"
            readers = [
                in_deltalake(DeltaTable(delta, storage_options=minio.deltalake_options)),
                InPyIceberg(iceberg_table(minio, f"edges-iceberg/s/d/{name}"), None),
                scanned(connection, "delta", f"edges-delta/s/d/{name}"),
                scanned(connection, "iceberg", f"edges-iceberg/s/d/{name}"),
            ]
            for number, reader in enumerate(readers):
                rows = reader.rows("true")
                if "void" in name:
                    assert rows_of(rows) == rows_of(expected)
                else:
                    assert texts(rows, expected) == texts(expected, expected), (name, number)
                if name in edges:
                    conditions = some_of(conditions_on(expected), 8, f"{name} {number}")
                    assert differences(reader, conditions) == [], (name, number)


def test_s3_takes_only_the_destinations_own_keys(administered, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    server, orders = serve_orders(administered)
    wrong = in_minio(minio, "own", options={"access_key_id": KEY, "secret_access_key": "wrong"})
    refusal = server.admin.refusal(400, "PUT", "/recipients/a/destinations/delta", wrong)
    assert "403 SignatureDoesNotMatch" in refusal
    for format in ("delta", "iceberg"):
        body = in_minio(minio, f"own/{format}", format=format, every="0s")
        server.admin.put(f"/recipients/a/destinations/{format}", **body)
        reached(server, f"a/destinations/{format}", 0)
    server.admin.patch(table_path(ORDERS), hideColumns="email")
    for change in (lambda: orders.append((4, "a")), lambda: orders.delete(1)):
        version = change()
        for format in ("delta", "iceberg"):
            reached(server, f"a/destinations/{format}", version)
    with duck() as connection:
        give_keys(connection, minio.endpoint, KEY, SECRET)
        for format in ("delta", "iceberg"):
            rows = scanned(connection, format, f"own/{format}/sales/eu/orders")
            assert rows_of(rows.rows("true")) == rows_for(orders, "tenant = 'a'", "email")


@pytest.mark.parametrize(("format", "credential"), [("delta", "account_key"), ("csv", "sas_token")])
def test_azure(administered, azurite, tmp_path, format, credential):
    server, orders = serve_orders(administered)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    sas = generate_container_sas(ACCOUNT, "lake", ACCOUNT_KEY, permission="rcwdl", expiry=tomorrow)
    options = {credential: ACCOUNT_KEY if credential == "account_key" else sas}
    body = {"location": f"abfss://{CONTAINER}/to {format}", "endpoint": azurite.endpoint}
    server.admin.put(
        "/recipients/a/destinations/own", **body, options=options, format=format, every="0s"
    )
    reached(server, "a/destinations/own", 0)
    reached(server, "a/destinations/own", orders.update(1, amount=0))
    for name in azurite.container.list_blob_names(name_starts_with=f"to {format}/"):
        (path := tmp_path / "fetched" / name.partition("/")[2]).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(azurite.container.download_blob(name).readall())
    read = deltalake_rows if format == "delta" else batch_rows
    assert read(tmp_path / "fetched/sales/eu/orders") == rows_for(orders, "tenant = 'a'")
    assert sas[-20:] not in server.settled().log + json.dumps(server.audit())
