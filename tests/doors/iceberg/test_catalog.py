"""The REST catalog's replies, and its manifests as fastavro reads them."""

import json
import shutil
from datetime import UTC, datetime
from functools import partial
from random import Random

import pyarrow as pa
import pytest
import requests
from deltalake import write_deltalake

from sharing_server.doors.iceberg import avro, manifests
from sharing_server.scan.engines import files
from tests.support.features import People
from tests.support.gateway import CATALOG, Bucket, entries_of, loaded, records_in
from tests.support.leaks import copies_in
from tests.support.logs import Log, field, metadata, protocol, remove
from tests.support.pitfalls import PITFALLS
from tests.support.servers import route


def error_of(answer):
    error = answer.lines[0]["error"]
    assert error["code"] == answer.status
    return answer.status, error["type"]


def test_routes(provider):
    token = provider.add("acme", 1)
    caller = (server := provider.serve()).with_token(token)
    config = caller.get("/iceberg/v1/config", warehouse="S").lines[0]
    assert config["overrides"] == {"prefix": "shares/s"}
    assert caller.get("/iceberg/v1/config").lines[0] == config
    assert caller.get(CATALOG, pageToken="").lines[0] == {"namespaces": [["d"]]}
    assert caller.get(CATALOG, parent="d").lines[0] == {"namespaces": []}
    assert caller.get(f"{CATALOG}/d/tables").lines[0] == {
        "identifiers": [{"namespace": ["d"], "name": "t"}]
    }
    for endpoint in config["endpoints"]:
        method, path = endpoint.format(prefix="shares/s", namespace="d", table="t").split()
        assert caller.request(method, f"/iceberg{path}").status in (200, 204), endpoint
        hidden = caller.request(method, f"/iceberg{path}".replace("shares/s", "shares/other"))
        assert hidden.status == 404
        assert server.with_token("wrong").request(method, f"/iceberg{path}").status == 401
    assert error_of(caller.get(f"{CATALOG}/d/tables/nope")) == (404, "NoSuchTableException")
    assert error_of(caller.get(f"{CATALOG}/nope")) == (404, "NoSuchNamespaceException")
    for method, path in (("POST", "/d/tables"), ("POST", "/d/tables/t"), ("DELETE", "/d/tables/t")):
        assert error_of(caller.request(method, CATALOG + path)) == (403, "ForbiddenException")
    assert caller.get(route("t")).lines[0]["format"] == "delta,iceberg"


def test_profiles_name_the_catalog_and_oauth_opens_it(provider):
    added = provider.recipient("add", "acme", "--share", "other", "--oauth", "--profile-out", "-")
    profile, server = json.loads(added.output), provider.serve()
    assert profile["icebergEndpoint"] == profile["endpoint"] + "/iceberg"
    url, grant = (
        f"{server.endpoint}/iceberg/v1/oauth/tokens",
        {"grant_type": "client_credentials", "scope": "x"},
    )
    in_the_form = grant | {"client_id": "acme", "client_secret": profile["clientSecret"]}
    for reply in (
        requests.post(url, in_the_form),
        requests.post(url, grant, auth=("acme", profile["clientSecret"])),
    ):
        assert reply.json()["issued_token_type"].endswith(":access_token")
        assert Bucket(server.with_token(reply.json()["access_token"])).listed(
            "", Delimiter="/"
        ) == ["other/"]
    assert requests.post(url, grant, auth=("acme", "wrong")).json()["error"] == "invalid_client"
    provider.save(doors={"iceberg": False})
    assert "icebergEndpoint" not in provider.recipient("add", "b", "--profile-out", "-").output


def test_manifests_carry_counts_partitions_and_true_bounds(serve, tmp_path):
    at = datetime(2020, 1, 1, 0, 0, 0, 999, UTC)
    rows = {
        "id": [-5, 70_000],
        "s": ["a", "z" * 99],
        "at": [at, None],
        "x": [0.5, 1.5],
        "p": [7, 7],
    }
    write_deltalake(tmp_path / "t", pa.table(rows), partition_by=["p"])
    server = serve({"t": tmp_path / "t"})
    bucket, table = Bucket(server), loaded(server)
    assert json.loads(bucket.get(table["metadata-location"])) == table["metadata"]
    (file,) = entries_of(bucket, table["metadata"]["snapshots"][-1])
    assert (file["record_count"], file["partition"]) == (2, {"p0": 7})
    assert len(bucket.get(file["file_path"])) == file["file_size_in_bytes"]
    names = {f["id"]: f["name"] for f in table["metadata"]["schemas"][0]["fields"]}
    low, high, nulls = (
        {names[pair["key"]]: pair["value"] for pair in file[key]}
        for key in ("lower_bounds", "upper_bounds", "null_value_counts")
    )
    assert (low.keys(), nulls) == ({"id", "s", "at"}, {"id": 0, "s": 0})
    numbers = {
        n: [int.from_bytes(each[n], "little", signed=True) for each in (low, high)]
        for n in ("id", "at")
    }
    assert numbers["id"] == [-5, 70_000]
    assert numbers["at"][0] <= at.timestamp() * 1e6 <= numbers["at"][1] < numbers["at"][0] + 5000
    assert low["s"] == b"a" and high["s"].decode() > "z" * 99


def test_column_wise_numbers_are_avros():
    random = Random(1)
    numbers = [
        0,
        1,
        63,
        64,
        2**55 - 1,
        *(random.getrandbits(random.randrange(1, 55)) for _ in range(999)),
    ]
    encoded = b"".join(avro.longs(pa.array(numbers)).to_pylist())
    assert records_in(avro.container("long", {}, len(numbers), encoded)) == numbers
    assert encoded == b"".join(map(avro.long, numbers))


def counting_manifests(path):
    files._FILES_PER_PART, write = 4, manifests.ManifestWriter.manifest

    def manifest(self, batch):
        with path.open("a") as file:
            file.write(".")
        return write(self, batch)

    manifests.ManifestWriter.manifest = manifest


@pytest.mark.slow
def test_a_commit_rewrites_only_its_parts_and_replicas_agree(serve, tmp_path):
    log, count = Log(tmp_path / "t"), tmp_path / "count"
    log.commit(*(added := [log.data(f"f{n}", id=[n]) for n in range(60)]))
    one, other = (serve({"t": log}, prepare=partial(counting_manifests, count)) for _ in range(2))
    bucket = Bucket(one)
    assert len(entries_of(bucket, loaded(one)["metadata"]["snapshots"][-1])) == 60
    assert len(count.read_text()) > 10
    count.write_text("")
    log.commit(remove(added[0]), log.data("new", id=[99]), log.data("newer", id=[98]))
    snapshot = loaded(one)["metadata"]["snapshots"][-1]
    assert len(entries_of(bucket, snapshot)) == 61
    assert 1 <= len(count.read_text()) <= 3

    assert loaded(other)["metadata"] == loaded(one)["metadata"]
    listed = bucket.get(snapshot["manifest-list"])
    for path in (
        *(each["manifest_path"] for each in records_in(listed)),
        snapshot["manifest-list"],
    ):
        assert Bucket(other).get(path) == bucket.get(path)


def test_history_is_listed_where_it_is_shared(serve, tmp_path):
    log = Log(tmp_path / "t")
    for id in (1, 2, 3):
        log.append(id)
    policies = {"t": {}, "late": {"startVersion": 2}, "none": {"historyShared": False}}
    server = serve({name: {"location": log, **policy} for name, policy in policies.items()})
    bucket, snapshots = (
        Bucket(server),
        {n: loaded(server, n)["metadata"]["snapshots"] for n in policies},
    )
    assert [len(entries_of(bucket, snapshot)) for snapshot in snapshots["t"]] == [0, 1, 2, 3]
    assert [each["summary"]["delta-version"] for each in snapshots["late"]] == ["2", "3"]
    assert snapshots["none"][0]["timestamp-ms"] == 1_767_225_600_000 + 3 * 60_000
    for name in ("late", "none"):
        guessed = snapshots[name][-1]["manifest-list"].replace("snap-3", "snap-1")
        assert bucket.refusal(guessed) in ("NoSuchKey", "InvalidRequest")


@pytest.mark.parametrize(
    "name",
    [
        "foreign_field_ids",
        "a_column_in_another_case",
        "far_int96",
        "times_in_milliseconds",
        "second_page_format",
        "a_mapped_array",
    ],
)
@pytest.mark.slow
def test_a_table_that_would_be_misread_is_copied_under_default_settings(serve, tmp_path, name):
    PITFALLS[name](tmp_path / "t")
    server = serve({"t": tmp_path / "t"})
    assert entries_of(Bucket(server), loaded(server)["metadata"]["snapshots"][-1])
    assert copies_in(tmp_path / ".sharing-server")


def test_originals_are_handed_out_where_they_read_rightly(serve, tmp_path):
    log = People(tmp_path / "people")
    PITFALLS["updated_with_a_change_feed"](tmp_path / "t")
    server = serve({"t": tmp_path / "t", "people": log}, rewriteLocation="copies")
    for table, is_copied in (("t", False), ("people", True)):
        assert entries_of(Bucket(server), loaded(server, table)["metadata"]["snapshots"][-1])
        assert (tmp_path / "copies").exists() == is_copied


@pytest.mark.parametrize(
    ("kind", "cause"), [("variant", "simplifyTypes"), ("interval day", "no such type")]
)
def test_a_type_that_iceberg_lacks(serve, tmp_path, kind, cause):
    log = Log(
        tmp_path / "t", protocol("variantType"), metadata(field("id", "long"), field("x", kind))
    )
    server = serve({"t": log, "hidden": {"location": log, "hideColumns": "x"}}, rewriteLocation="c")
    assert cause in server.get(f"{CATALOG}/d/tables/t").text
    assert [f["name"] for f in loaded(server, "hidden")["metadata"]["schemas"][0]["fields"]] == [
        "id"
    ]


def test_a_replaced_table_has_none_of_the_old_ones_objects(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    server = serve({"t": log})
    (file,) = entries_of(Bucket(server), loaded(server)["metadata"]["snapshots"][-1])
    shutil.rmtree(log.root)
    Log(log.root, protocol(), metadata(id="another")).append(5)
    assert Bucket(server).refusal(file["file_path"]) == "NoSuchKey"
