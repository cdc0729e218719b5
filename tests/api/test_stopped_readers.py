"""Readers that stop give their memory back, keep nobody waiting, and lose no byte."""

import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import requests

from sharing_server.access import limits
from sharing_server.api import file_sending
from sharing_server.storage.local import LocalFolder
from tests.support.gateway import Bucket
from tests.support.holding import held_while
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.processes import eventually
from tests.support.servers import TOKEN, route

HEADERS = {"Authorization": f"Bearer {TOKEN}"}
ROOM_FOR_ONE = {"memoryBytes": "1MB", "limits": {"exports": 8}}
ROWS = 1_200_000


def opened(url, method="GET"):
    """Gives a reply whose headers have come. Little of its body fits the connection."""
    place = urlsplit(url)
    connection = HTTPConnection(place.netloc, timeout=60)
    connection.sock = socket.socket()
    connection.sock.settimeout(60)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.sock.connect((place.hostname, place.port))
    headers = {} if "Signature" in url else HEADERS
    connection.request(method, f"{place.path}?{place.query}", headers=headers)
    reply = connection.getresponse()
    assert reply.status == 200
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    return reply


def without_sendfile():
    file_sending.can_send_directly = lambda request: False


@pytest.fixture
def large(tmp_path):
    """One file of 19 MB, in four row groups."""
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("x", "double")))
    rows = pa.table({"id": pa.arange(0, ROWS), "x": pc.random(ROWS)})
    pq.write_table(rows, path := log.root / "file", row_group_size=ROWS // 4, compression="none")
    log.commit(add("file", {"numRecords": ROWS}, size=path.stat().st_size))
    return log


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_downloads(serve, large, format):
    server = serve({"t": large}, **ROOM_FOR_ONE)
    url = f"{server.endpoint}{route('t')}/export?format={format}"
    stopped = [opened(url) for _ in range(3)]  # Each starts only once the one before gives way.
    whole = requests.get(url, headers=HEADERS).content
    for content in (reply.read() for reply in stopped):
        if format == "csv":
            assert content == whole
        else:
            assert pq.read_table(io.BytesIO(content)) == pq.read_table(large.root / "file")
    assert format == "parquet" or whole.count(b"\n") == ROWS + 1


@pytest.mark.slow
def test_open_reads_of_the_gateway(serve, large):
    bucket = Bucket(serve({"t": large}, prepare=without_sendfile, **ROOM_FOR_ONE))
    (key,) = bucket.listed("s/d/t/data/")
    stopped = [
        opened(bucket.client.generate_presigned_url("get_object", bucket.at(key))) for _ in range(3)
    ]
    contents = {bucket.get(key), *(reply.read() for reply in stopped)}
    assert contents == {(large.root / "file").read_bytes()}


@pytest.mark.slow
def test_long_replies(serve, tmp_path):
    names = [f"{'long' * 50}{n}" for n in range(30_000)]
    (log := Log(tmp_path / "t")).commit(*map(add, names))
    server = serve({"t": log}, **ROOM_FOR_ONE)
    stopped = [opened(f"{server.endpoint}{route('t')}/query", "POST") for _ in range(3)]
    assert server.query().names == sorted(names)
    for reply in stopped:
        urls = (json.loads(line)["file"]["url"] for line in reply.read().splitlines()[2:])
        assert sorted(urlsplit(url).path.rpartition("/")[2] for url in urls) == sorted(names)


def hanging_in(flag, name, table):
    """Has a method of local folders hang for one table's data files."""
    limits._PATIENCE_SECONDS = 0.05
    prompt = getattr(LocalFolder, name)
    held_while(flag, f"sharing_server.storage.local.LocalFolder.{name}")
    held = getattr(LocalFolder, name)

    def either(folder, file, *rest):
        hangs = str(folder.location).endswith(table) and getattr(file, "name", file) == "2.parquet"
        if hangs:
            with open(f"{flag}.count", "a") as waiting:
                waiting.write("x")
        return (held if hangs else prompt)(folder, file, *rest)

    setattr(LocalFolder, name, either)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exports", "downloads"])
def test_transfers_that_wait_for_a_store_take_no_place_from_other_tables(serve, tmp_path, kind):
    logs = {name: Log(tmp_path / name) for name in ("hung", "t")}
    for log in logs.values():
        log.append(1), log.append(2)
    (flag := tmp_path / "hangs").touch()
    (count := tmp_path / "hangs.count").touch()
    server = serve(
        logs,
        prepare=partial(hanging_in, flag, "stat" if kind == "exports" else "read", "hung"),
        limits={kind: 2, "queueSeconds": 1},
    )

    def status(table):
        url = f"{server.endpoint}{route(table)}/export"
        if kind == "downloads":
            url = next(f["url"] for f in server.query(table).files if f["name"] == "2.parquet")
        return requests.get(url, headers=HEADERS).status_code

    with ThreadPoolExecutor(2) as pool:
        hung = [pool.submit(status, "hung") for _ in range(2)]
        try:
            eventually(lambda: count.read_text() == "xx")
            assert (status("t"), status("hung")) == (200, 429)
        finally:
            flag.unlink()
        assert [each.result() for each in hung] == [200, 200]
