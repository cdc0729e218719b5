"""Iceberg tables and Parquet folders in a real object store, which presigns their files."""

import io
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import write_deltalake

from tests.support.engines import read
from tests.support.folders import always_listing, as_parquet, table_id
from tests.support.gateway import access_of
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.rows import column, rows_of


@pytest.fixture
def prefix(tmp_path):
    return f"sources/{tmp_path.name}"


def test_no_url_of_a_folders_file_gives_what_has_replaced_it(serve, minio, prefix, tmp_path):
    def put(name, **columns):
        pq.write_table(pa.table(columns), content := io.BytesIO())
        minio.client.put_object(Bucket="lake", Key=f"{prefix}/t/{name}", Body=content.getvalue())

    put("k=a b/1.parquet", id=[1])
    put("k=c/2.parquet", id=[2], n=pa.array([7], pa.uint8()))
    tables = {"t": as_parquet(f"s3://lake/{prefix}/t")}
    tables["some"] = tables["t"] | {"rowFilter": "id <> 2"}
    shared = {"rewriteLocation": f"s3://lake/{prefix}/scratch", "prepare": always_listing}
    one, two = (serve(tables, minio.env, stateDir=name, **shared) for name in ("one", "two"))
    assert one.rows() == [{"id": 1, "k": "a b", "n": None}, {"id": 2, "k": "c", "n": 7}]
    assert column(two.rows("some")) == [1]
    (url,) = (f["url"] for f in two.query().files if f["partitionValues"] == {"k": "a b"})
    assert pq.read_table(io.BytesIO(requests.get(url).content))["id"].to_pylist() == [1]
    put("k=a b/1.parquet", id=[3])
    assert requests.get(url).status_code == 404  # Even before any server has listed the folder.
    assert (column(two.rows()), column(one.rows("some"))) == ([2, 3], [3])
    assert column(rows_of(read("duckdb_catalog", one))) == [2, 3]
    assert table_id(one) == table_id(two)
    for server in (one, two):
        urls = {file["kind"]: file["url"] for file in server.changes(startingVersion=1).files}
        assert [requests.get(urls[kind]).status_code for kind in ("remove", "add")] == [404, 200]


def test_a_catalogs_own_properties_reach_its_store(serve, minio, prefix, tmp_path):
    lake = IcebergLake(tmp_path / "ice", f"s3://lake/{prefix}", **minio.iceberg_options)
    table = lake.create(pa.table({"id": [1, 2]}))
    server = serve({"t": in_catalog(), "some": in_catalog(rowFilter="id > 1")}, **lake.settings)
    assert server.query().files[0]["url"].startswith(f"{minio.endpoint}/lake/{prefix}/db/t/data/")
    table.append(pa.table({"id": [3]}))
    assert (column(server.rows()), column(server.rows("some"))) == ([1, 2, 3], [2, 3])


def test_a_rest_catalogs_credentials_sign_its_files(serve, tmp_path):
    """The catalog is another server's Iceberg door, which vends keys for its S3 gateway."""
    write_deltalake(tmp_path / "t", pa.table({"id": [1, 2]}))
    upstream = serve({"t": tmp_path / "t"}, stateDir="upstream")
    access = access_of(upstream)
    catalog = {"uri": f"{upstream.endpoint}/iceberg", "token": upstream.token, "warehouse": "s"}
    catalog |= {"s3.endpoint": access["endpoint"], "s3.region": "us-east-1"}
    settings = {"catalogs": [{"name": "ice", "iceberg": catalog}]}
    server = serve({"t": "catalog://ice/d.t"}, **settings)
    assert column(server.rows()) == [1, 2]
    assert "X-Amz-Credential" in parse_qs(urlsplit(server.query().files[0]["url"]).query)
    write_deltalake(tmp_path / "t", pa.table({"id": [3]}), mode="append")
    assert column(server.change_rows(starting_version=1)) == [3]
