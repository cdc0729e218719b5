"""Tables in MinIO."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import md5, sha256
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import requests
import yaml
from deltalake import DeltaTable, write_deltalake

from sharing_server.delta.actions.file_batch import BATCH_ROWS
from tests.support.logs import ODD_NAMES, Log, add, field, masked, metadata, protocol, remove
from tests.support.minio import KEY, SECRET, free_port
from tests.support.processes import eventually, run
from tests.support.rows import column, deltalake_rows
from tests.support.servers import TOKEN, config_of, route
from tests.support.store_proxy import StoreProxy


@pytest.fixture
def table(minio, tmp_path):
    log = Log(tmp_path / "t")
    log.append(1, 2)
    return minio.upload(log.root, f"{uuid4()}/t")


@pytest.mark.parametrize("proxy", [False, True])
@pytest.mark.parametrize("use_delta_format", [False, True])
def test_odd_paths(serve, minio, tmp_path, use_delta_format, proxy):
    log = Log(tmp_path / "t")
    log.commit(*(log.data(name, id=[id]) for id, name in enumerate(ODD_NAMES)))
    location = minio.upload(log.root, "a b%20+é:/t").replace("s3:", "s3a:")
    server = serve({"t": location}, minio.env, storage=[{"prefix": "s3://lake", "proxy": proxy}])
    assert column(server.rows(use_delta_format=use_delta_format)) == list(range(len(ODD_NAMES)))
    assert server.query().files[0]["url"].startswith(server.endpoint if proxy else minio.endpoint)


def test_prefixed_and_absolute_deletion_vectors(serve, minio, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    first, second = log.append(1, 2), log.append(3, 4)
    absolute = log.vector([1], "p")
    absolute["pathOrInlineDv"] = absolute["pathOrInlineDv"].replace(
        log.root.as_uri(), "s3a://lake/dv"
    )
    log.commit(
        remove(first),
        masked(first, log.vector([0], "u", "ab")),
        remove(second),
        masked(second, absolute),
    )
    assert column(serve({"t": minio.upload(log.root, "dv")}, minio.env).rows()) == [2, 3]


def test_commits_are_seen_as_they_land(serve, minio):
    location, options = "s3://lake/live", {"storage_options": minio.deltalake_options}
    server = serve({"t": location}, minio.env)
    for id in range(6):
        write_deltalake(location, pa.table({"id": [id]}), mode="append", **options)
        if id == 3:
            DeltaTable(location, **options).create_checkpoint()
        assert server.rows() == deltalake_rows(location, **options)
    times = [
        [f["timestamp"] for f in replica.query(startingVersion=0).files]
        for replica in (server, serve({"t": location}, minio.env))
    ]
    assert times[0] == times[1]


def test_every_line_of_a_long_reply_is_about_its_own_file(serve, minio, tmp_path):
    log = Log(tmp_path / "t")
    files = [add(f"p={n % 7}/{n}", {"numRecords": n}, size=n) for n in range(BATCH_ROWS + 5000)]
    log.commit(*files)
    log.checkpoint()
    log.commit(*map(remove, files[::5]))
    expected = pa.table(DeltaTable(log.root).get_add_actions())["size_bytes"].to_pylist()
    server = serve({"t": minio.upload(log.root, "long")}, minio.env)
    for _ in ("signed anew", "with signatures reused"):
        found = server.query().files
        assert sorted(file["size"] for file in found) == sorted(expected)
        for file in found:
            n = file["size"]
            assert f"/long/p%3D{n % 7}/{n}?" in file["url"]
            assert file["id"] == md5(f"p={n % 7}/{n}".encode()).hexdigest()
            assert json.loads(file["stats"]) == {"numRecords": n}
        # There are no data files, so a right signature gets a 404, and a wrong one a 403.
        assert {requests.get(file["url"]).status_code for file in found[::500]} == {404}


def test_the_store_verifies_our_signatures(serve, minio, table):
    url = serve({"t": table}, minio.env).query().files[0]["url"]
    assert requests.get(url).status_code == 200
    assert (
        requests.get(url.replace("1.parquet", "_delta_log/" + "0" * 20 + ".json")).status_code
        == 403
    )


def test_each_prefix_has_its_own_credentials(serve, minio, table):
    def entry(prefix, secret):
        keys = {"access_key_id": KEY, "secret_access_key": secret}
        return {"prefix": prefix, "endpoint": minio.endpoint, "options": keys}

    down = entry("s3://down", SECRET) | {"endpoint": f"http://127.0.0.1:{free_port()}"}
    server = serve(
        {"t": table, "refused": f"{table}2", "down": "s3://down/t", "keyless": "s3://other/t"},
        storage=[entry("s3://lake", "wrong"), entry(table, SECRET), down],
    )
    assert column(server.rows()) == [1, 2]
    assert "refused the server" in server.query("refused").refusal()
    assert "no credentials" in server.query("keyless").refusal()
    assert "Try again" in server.query("down").refusal(503)


def test_serving_and_checking_a_bucket(start, minio, table, tmp_path):
    server = start("serve", table.removesuffix("t"), "--port", 0, env=minio.env)
    eventually(lambda: "share.default.t" in server.output)

    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of({"t": table})))
    checked = run("check", folder=tmp_path, env=minio.env)
    assert checked.status == 0
    assert "private address 127.0.0.1" in checked.output


def test_the_endpoint_variables(serve, minio, table):
    env = minio.env | {
        "AWS_ENDPOINT_URL_S3": minio.endpoint,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    }
    assert column(serve({"t": table}, env).rows()) == [1, 2]
    schemeless = serve({"t": table}, minio.env | {"AWS_ENDPOINT_URL": "127.0.0.1:9"})
    assert "settings for this table's storage are wrong" in schemeless.query().refusal()
    assert "no credentials" in serve({"t": table}, {"AWS_ACCESS_KEY_ID": KEY}).query().refusal()


def test_a_new_replica_finds_many_copies_at_one_request_each(serve, minio, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    log.commit(*(masked(log.data(f"f{n}", id=[0, n]), log.vector([0], "i")) for n in range(250)))
    proxy, copies = StoreProxy(minio.endpoint), f"s3://lake/{uuid4()}"
    made = serve({"t": log}, minio.env, rewriteLocation=copies).query().names
    replica = serve(
        {"t": log}, minio.env | {"AWS_ENDPOINT_URL": proxy.endpoint}, rewriteLocation=copies
    )
    assert replica.query().names == made
    assert len(made) == 250 < proxy.requests.total() < 260
    proxy.stop()


def test_virtual_hosts_and_requester_pays(serve, minio, tmp_path):
    """The made-up host is never looked up: the store on loopback is named as an HTTP proxy."""
    (log := Log(tmp_path / "t")).append(1)
    proxy = StoreProxy(minio.endpoint)
    options = {"addressing_style": "virtual", "requester_pays": "true"}
    entry = {"prefix": "s3://lake", "endpoint": "http://store.test", "options": options}
    env = minio.env | dict.fromkeys(("HTTP_PROXY", "http_proxy"), proxy.endpoint)
    (file,) = serve({"t": minio.upload(log.root, "virtual")}, env, storage=[entry]).query().files
    assert proxy.heads
    for head in proxy.heads:
        assert " http://lake.store.test" in head
        assert "x-amz-request-payer: requester" in head
    reply = requests.get(file["url"], proxies={"http": proxy.endpoint})
    assert reply.content == (log.root / "1.parquet").read_bytes()
    assert "x-amz-request-payer=requester" in file["url"]
    proxy.stop()


def test_a_url_claims_to_last_no_longer_than_its_keys(serve, minio, tmp_path):
    Log(tmp_path / "t").append(1)
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(minutes=40)
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET}
    (tmp_path / "keys").write_text(json.dumps(keys | {"Expiration": end.isoformat()}))
    (tmp_path / "aws").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys\n")
    env = {"AWS_CONFIG_FILE": str(tmp_path / "aws"), "AWS_ENDPOINT_URL": minio.endpoint}
    server = serve({"t": minio.upload(tmp_path / "t", "short-keys")}, env)
    (file,) = server.query().files
    query = dict(parse_qsl(urlsplit(file["url"]).query))
    claimed = datetime.fromisoformat(query["X-Amz-Date"]) + timedelta(
        seconds=int(query["X-Amz-Expires"])
    )
    assert end - timedelta(seconds=10) < claimed <= end
    assert file["expirationTimestamp"] == claimed.timestamp() * 1000
    assert server.rows() == [{"id": 1}]


@pytest.mark.parametrize("row_group_size", [1, 100_000])
def test_a_download_is_fetched_a_row_group_at_a_time(serve, minio, tmp_path, row_group_size):
    """Groups of one row make a footer of over a MiB, and the others a file of several."""
    count = 8000 if row_group_size == 1 else 400_000
    rows = pa.table({"id": pa.arange(0, count), "x": pc.random(count)})
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("x", "double")))
    pq.write_table(rows, log.root / "file", row_group_size=row_group_size)
    log.commit(add("file", size=(log.root / "file").stat().st_size))
    server = serve({"t": minio.upload(log.root, f"groups-{row_group_size}")}, env=minio.env)
    url, headers = f"{server.endpoint}{route('t')}/export", {"Authorization": f"Bearer {TOKEN}"}
    content = requests.get(url, {"format": "parquet"}, headers=headers).content
    assert pq.read_table(pa.BufferReader(content)) == rows


def test_what_the_store_honours_ends_with_the_contract(serve, minio, table, tmp_path):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=8)
    (tmp_path / "recipients").mkdir()
    keys = {"version": 1, "shares": ["s"], "tokens": [{"sha256": sha256(b"acme").hexdigest()}]}
    (tmp_path / "recipients/acme.yaml").write_text(yaml.safe_dump(keys | {"expires": str(end)}))
    server = serve({"t": {"location": table, "accessModes": ["url", "dir"]}}, minio.env)
    acme = server.with_token("acme")
    usual, own = (each.query().files[0] for each in (server, acme))
    refused = acme.request("POST", f"{route('t')}/temporary-table-credentials", json={})
    assert "would outlast your contract" in refused.refusal(403)
    assert own["url"].startswith(minio.endpoint) and requests.get(own["url"]).ok
    assert own["expirationTimestamp"] <= end.timestamp() * 1000
    eventually(lambda: datetime.now(UTC) > end)
    assert [requests.get(each["url"]).status_code for each in (usual, own)] == [200, 403]
