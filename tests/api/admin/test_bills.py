"""`dataBytes` is what real clients get, and the same whatever they ask for again."""

from collections import Counter

import delta_sharing
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from sharing_server.follow import changes
from tests.support.engines import read
from tests.support.front import Front
from tests.support.gateway import Bucket
from tests.support.metered import ROWS_PER_FILE, Metered, begun
from tests.support.processes import eventually
from tests.support.push import PUSHING, FolderStore, Receiver, reached
from tests.support.servers import DELTA, pages, route
from tests.support.web import StandIn

pytestmark = pytest.mark.slow


def test_each_read_by_pandas_is_billed_at_the_size_of_its_files(administered):
    lake = Metered(administered)
    for options in ({}, {}, {"use_delta_format": True}, {"version": 1}, {"version": 1}):
        version = options.get("version", 3)
        frame = delta_sharing.load_as_pandas(lake.acme.url(), **options)
        assert (len(frame), lake.billed()) == ((version + 1) * ROWS_PER_FILE, lake.size(version))

    slices = [requests.get(file["url"]).content for file in lake.acme.query("mine").files]
    assert lake.billed() == sum(map(len, slices)) < lake.size() / 5
    assert [*administered.folder.glob("copies/**/*.pack")]
    for _ in range(2):
        assert len(delta_sharing.load_as_pandas(lake.acme.url("mine"))) == 4 * ROWS_PER_FILE / 10
        assert lake.billed() == sum(map(len, slices))

    total = sum(item["dataBytes"] for item in lake.admin.items("/usage"))
    assert sum(item["dataBytes"] for item in lake.admin.items("/reads")) == total
    assert f"{total:,}" in administered.run("usage").output


def test_asking_again_is_not_billed_on_any_replica(administered):
    lake = Metered(administered)
    other = administered.serve()
    first, second = lake.acme, other.with_token(lake.acme.token)

    token = first.query(includeRefreshToken=True).end["refreshToken"]
    for caller in (second, first, second):
        token = caller.query(includeRefreshToken=True, refreshToken=token).end["refreshToken"]
    assert lake.billed(other) == lake.size()

    for _ in range(2):  # Each is a read of its own.
        token = first.query(maxFiles=1).end["nextPageToken"]
        for caller, most in ((second, 1), (first, 2), (second, 3)):
            after = caller.query(maxFiles=most, pageToken=token).end.get("nextPageToken")
            assert after is None or first.query(maxFiles=9, pageToken=after).files
        assert lake.billed(other) == lake.size()

    for caller in (first, second):
        assert len(caller.query(idempotencyKey="one").files) == 4
    assert lake.billed(other) == lake.size()

    # As a stream of Spark's does: a version several times, and then ranges that overlap.
    spark = {"User-Agent": "Delta-Sharing-Spark/1.4.1"}
    for caller, hints in ((first, ["id >= 0"]), (second, []), (first, [])):
        assert caller.query(headers=spark, version=1, predicateHints=hints).files
    assert lake.billed(other) == lake.size(1)
    first.query(startingVersion=2, endingVersion=2)
    pages(second.query, startingVersion=2, maxFiles=1)
    second.query(capabilities=DELTA, startingVersion=3)
    assert lake.billed(other) == lake.size() - lake.size(1)


def test_what_is_asked_for_again_is_free_only_as_far_as_it_was_billed(administered):
    lake = Metered(administered, commits=1)
    rows = pq.read_table(next(lake.root.glob("*.parquet")))
    write_deltalake(
        lake.root, rows, mode="overwrite", partition_by="tenant", schema_mode="overwrite"
    )
    assert len(lake.acme.query(version=1, limitHint=1).files) == 1
    assert len(lake.acme.query(version=1).files) == 10
    assert lake.billed() == lake.size()

    assert len(lake.acme.query(startingVersion=1, maxFiles=1).files) == 1
    lake.acme.query(startingVersion=1)
    pages(lake.acme.query, startingVersion=1, maxFiles=3)
    assert lake.billed() == lake.size() + lake.size(0)  # With the file that it removes.

    for table in ("t", "mine"):
        listed = lake.acme.query(table, f"{DELTA};includeurls=false").files
        assert listed and all(file["url"].startswith("about:blank#") for file in listed)
        assert lake.billed() == 0
        assert [f["id"] for f in listed] == [f["id"] for f in lake.acme.query(table, DELTA).files]
        assert lake.billed() == sum(file["size"] for file in listed)


def test_follow_pays_once_for_each_file_though_replies_are_lost(administered):
    lake, asked = Metered(administered, commits=1), Counter()

    def lose_each_first_reply(request, body):
        asked[request.route, request.body] += 1
        is_lost = request.route.endswith("/query") and asked[request.route, request.body] == 1
        return b"" if is_lost else body

    with Front(lake.server, after=lose_each_first_reply) as front:
        url, offset, rows = front.with_token(lake.acme.token).url(), None, 0
        for _ in range(4):
            for batch in changes(url, offset, available_now=True):
                rows, offset = rows + len(batch.rows.read_all()), batch.offset
            lake.append()
    assert (rows, lake.billed()) == (4 * ROWS_PER_FILE, lake.size(3))

    for mirror in ("one", "another"):
        flags = ("--mirror", administered.folder / mirror, "--available-now")
        for _ in range(2):
            assert administered.run("follow", lake.acme.url(), *flags).status == 0
        assert lake.billed() == lake.size()


class Counting(StandIn):
    """A proxy that adds up the objects and downloads that pass it."""

    def __init__(self, server):
        self.received, self._port = 0, server.port
        super().__init__()

    def answer(self, request):
        url = f"http://127.0.0.1:{self._port}{request.path}"
        reply = requests.request(request.command, url, headers=request.headers, data=request.body)
        if reply.ok and "ETag" in reply.headers:
            self.received += len(reply.content)
        dropped = ("Transfer-Encoding", "Content-Encoding", "Date", "Server")
        return (
            reply.status_code,
            reply.content,
            {k: v for k, v in reply.headers.items() if k not in dropped},
        )


def test_engines_are_billed_for_what_they_receive(administered):
    lake = Metered(administered, commits=2)
    with Counting(lake.server) as proxy:
        caller = lake.server.with_token(lake.acme.token)
        caller.endpoint = f"{proxy.url}/delta-sharing"
        for engine in ("duckdb_gateway", "pyiceberg_catalog"):
            for table, rows in (("t", 2 * ROWS_PER_FILE), ("mine", ROWS_PER_FILE / 5)) * 2:
                proxy.received = 0
                assert len(read(engine, caller, table)) == rows
                assert lake.billed() == proxy.received > 1000 * rows
    found = {
        (r["door"], r["table"], r["versions"]) for r in lake.admin.items("/reads", kind="files")
    }
    sums = [
        sum(each["dataBytes"] for each in lake.admin.items(path)) for path in ("/reads", "/usage")
    ]
    assert sums[0] == sums[1]
    assert found == {(door, table, "1") for door in ("s3", "iceberg") for table in ("t", "mine")}


def test_a_transfer_that_broke_off_counts_towards_its_retry(administered):
    lake = Metered(administered)
    DeltaTable(lake.root).optimize.compact()
    other = administered.serve()
    callers = lake.acme, other.with_token(lake.acme.token)

    def hang_up(url, headers=None):
        def broken():
            return sum(each["outcome"] == "disconnected" for each in lake.server.audit())

        before = broken()
        with begun(url, headers):
            pass
        eventually(lambda: broken() > before)

    urls = [f"{each.endpoint}{route('t')}/export?format=parquet" for each in callers]
    headers = {"Authorization": f"Bearer {lake.acme.token}"}
    for breaks in (2, 0, 1):
        for _ in range(breaks):
            hang_up(urls[0], headers)
        assert len(requests.get(urls[1], headers=headers).content) == lake.billed(other)

    first, second = map(Bucket, callers)
    [key] = (name.rpartition("s/d/t/")[2] for name in first.listed("s/d/t/data/"))
    for start in (0, 300_000):
        hang_up(first.client.generate_presigned_url("get_object", first.at(key)))
        assert len(second.get(key, Range=f"bytes={start}-")) == lake.size() - start
        assert lake.billed(other) == lake.size()

    hang_up(urls[0], headers)  # One that is never finished is not free.
    assert lake.billed() > 250_000


def test_a_destination_is_billed_for_what_it_holds_and_a_webhook_for_nothing(administered):
    lake, refused = Metered(administered, commits=3, **PUSHING), []
    with FolderStore(administered.folder / "store") as store, Receiver() as receiver:

        def fail_after_some_uploads(request):
            if request.command == "PUT" and len(store.written(".parquet")) == 3 and not refused:
                refused.append(request.route)
                return 403, b""

        store.fault = fail_after_some_uploads
        lake.admin.put("/recipients/pushed", shares=["s"])
        only = {"tables": ["s.d.t"]}
        lake.admin.put("/recipients/pushed/destinations/d", **store.destination("x", **only))
        lake.admin.put("/recipients/pushed/webhooks/w", url=f"{receiver.url}/w", **only)
        for version in (2, 3):
            if version == 3:
                lake.append()
            for path in ("pushed/destinations/d", "pushed/webhooks/w"):
                reached(lake.server, path, version, "s.d.t")

    files = pa.table(DeltaTable(store.table("x", "s.d.t")).get_add_actions())
    held = {"destination": sum(files["size_bytes"].to_pylist()), "webhook": 0}

    def billed():
        items = lake.admin.items("/usage", recipient="pushed", by="door")
        return {item["door"]: item["dataBytes"] for item in items}

    eventually(lambda: billed() == held)
    deliveries = lake.admin.items("/reads", kind="delivery")
    assert refused and sum(each["dataBytes"] for each in deliveries) == held["destination"]
    assert deliveries[0]["columns"] == ["id", "tenant", "secret", "noise"]
