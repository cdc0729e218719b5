"""Credentials that the server lends for a directory, and those that a catalog lends to it."""

import time
from uuid import uuid4

import botocore.session
import pyarrow as pa
import pytest
import requests
from botocore.exceptions import ClientError
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import Log
from tests.support.minio import KEY, SECRET
from tests.support.processes import eventually
from tests.support.rows import column, deltalake_rows
from tests.support.servers import DELTA, route
from tests.support.unity import CatalogStandIn, start_catalog
from tests.support.web import StandIn


@pytest.fixture
def orders(minio, tmp_path):
    Log(tmp_path / "lake/orders").append(1, 2)
    Log(tmp_path / "lake/orders_private").append(666)
    return minio.upload(tmp_path / "lake", str(uuid4())) + "/orders"


def client(minio, service, *keys):
    named = dict(
        zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), keys, strict=False)
    )
    return botocore.session.Session().create_client(
        service, "us-east-1", endpoint_url=minio.endpoint, **named
    )


def session_keys(minio):
    role = {"RoleArn": "arn:aws:iam::0:role/any", "RoleSessionName": "catalog"}
    keys = client(minio, "sts", KEY, SECRET).assume_role(**role)["Credentials"]
    return keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]


def lend(server, table="t", **options):
    return server.request("POST", f"{route(table)}/temporary-table-credentials", **options)


def test_directory_credentials_read_their_table_and_do_nothing_else(serve, minio, orders):
    server = serve({"t": {"location": orders, "accessModes": ["url", "dir"]}}, minio.env)
    (lent,) = lend(server).all("credentials")
    assert lent["location"] == orders
    assert 3500 < lent["expirationTime"] / 1000 - time.time() <= 3600
    keys = [
        lent["awsTempCredentials"][n] for n in ("accessKeyId", "secretAccessKey", "sessionToken")
    ]
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    options = {"storage_options": minio.deltalake_options | dict(zip(names, keys, strict=True))}

    assert column(deltalake_rows(orders, **options)) == [1, 2]
    with pytest.raises(Exception, match="AccessDenied"):
        write_deltalake(orders, pa.table({"id": [3]}), mode="append", **options)
    with pytest.raises(Exception, match="AccessDenied"):
        DeltaTable(f"{orders}_private", **options)
    s3, path = client(minio, "s3", *keys), orders.removeprefix("s3://lake/")
    for forbidden in (
        lambda: s3.get_object(Bucket="lake", Key=f"{path}_private/1.parquet"),
        lambda: s3.delete_object(Bucket="lake", Key=f"{path}/1.parquet"),
        lambda: s3.list_objects_v2(Bucket="lake", Prefix=path),
        lambda: s3.list_objects_v2(Bucket="lake"),
    ):
        with pytest.raises(ClientError, match="AccessDenied"):
            forbidden()


def test_only_the_declared_modes_and_locations_are_open(serve, minio, orders, tmp_path):
    by_directory = {
        "location": orders,
        "accessModes": "dir",
        "auxiliaryLocations": "s3a://lake/more",
    }
    starred = {"location": minio.upload(Log(tmp_path / "a").root, "a*"), "accessModes": "dir"}
    server = serve({"t": by_directory, "url": orders, "starred": starred}, minio.env)
    access = {"location": orders, "auxiliaryLocations": ["s3://lake/more"], "accessModes": ["dir"]}
    listed, by_url, _ = server.get("/shares/s/all-tables").lines[0]["items"]
    for described in (listed, server.metadata().metadata, server.metadata("t", DELTA).metadata):
        assert access.items() <= described.items()
    assert access.keys().isdisjoint({**by_url, **server.metadata("url").metadata})

    assert (
        lend(server, json={"location": "s3://lake/more/"}).all("credentials")[0]["location"]
        == "s3://lake/more"
    )
    for location in (f"{orders}_private", f"{orders}/../orders_private", "s3://lake", "x"):
        assert "location must be" in lend(server, json={"location": location}).refusal()
    assert "add dir" in lend(server, "url").refusal()
    assert "wildcard" in lend(server, "starred").refusal()
    assert "directory only" in server.query().refusal()
    assert "directory only" in server.changes(startingVersion=0).refusal()


def test_a_catalogs_credentials_take_the_place_of_the_servers(
    serve, minio, orders, tmp_path, request
):
    keys = session_keys(minio)
    request.addfinalizer((catalog := start_catalog(tmp_path, keys)).stop)
    table = catalog.register(catalog.new_schema(), "t", orders)
    server = serve({"t": table}, {"AWS_ENDPOINT_URL": minio.endpoint}, catalogs=catalog.settings())
    assert column(server.rows()) == [1, 2]
    assert keys[0] in server.query().files[0]["url"]


def test_a_catalogs_credentials_are_renewed_before_they_expire(serve, minio, orders, tmp_path):
    with CatalogStandIn(tmp_path, session_keys(minio)) as catalog:
        soon = catalog.lease["expiration-time-ms"] = int(time.time() + 20) * 1000
        table = catalog.register("s", "t", orders)
        server = serve(
            {"t": table}, {"AWS_ENDPOINT_URL": minio.endpoint}, catalogs=catalog.settings()
        )
        assert server.query().files[0]["expirationTimestamp"] == soon
        later = catalog.lease["expiration-time-ms"] = soon + 3_000_000
        assert server.query().files[0]["expirationTimestamp"] == later
        leases = catalog.leases
        assert column(server.rows()) == [1, 2]
        assert catalog.leases == leases


def test_a_containers_role_is_renewed_before_it_would_cut_a_url_short(serve, minio, orders):
    class Role(StandIn):
        minutes = 20

        def answer(self, request):
            until = time.strftime(
                "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60 * self.minutes)
            )
            keys = zip(
                ("AccessKeyId", "SecretAccessKey", "Token"), session_keys(minio), strict=True
            )
            return 200, dict(keys, Expiration=until)

    def minutes_left():
        (file,) = server.query().files
        assert requests.get(file["url"]).ok
        return (file["expirationTimestamp"] / 1000 - time.time()) / 60

    with Role() as role:
        env = {"AWS_ENDPOINT_URL": minio.endpoint, "AWS_CONTAINER_CREDENTIALS_FULL_URI": role.url}
        server = serve({"t": orders}, env)
        assert 19 < minutes_left() <= 20
        role.minutes = 120
        eventually(lambda: minutes_left() > 58)
