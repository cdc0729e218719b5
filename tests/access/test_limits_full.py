"""Past a limit the refusal names it, and other recipients go on as before."""

import gzip
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.logs import add
from tests.support.processes import eventually
from tests.support.servers import route

QUERY = f"{route('other.d.t')}/query"


@pytest.fixture
def limited(provider):
    """Gives a server under some limits, and two of its recipients."""
    tokens = [provider.add(name, 1, "--share", "other") for name in ("greedy", "modest")]

    def limited(**limits):
        server = provider.serve(limits=limits)
        return server, *map(server.with_token, tokens)

    return limited


@pytest.fixture
def content(provider):
    """Of a file that is far larger than a connection's buffers."""
    (provider.log.root / "big").write_bytes(content := os.urandom(1 << 20) * 32)
    provider.log.commit(add("big", None, {"tenant": "1"}, size=len(content)))
    return content


def big_url(caller):
    return next(file["url"] for file in caller.query().files if file["name"] == "big")


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20)


def begun(caller, path, length):
    """A POST whose body has not been sent yet."""
    connection = connect(caller.endpoint)
    head = f"POST /delta-sharing{path} HTTP/1.1\r\nHost: here\r\nConnection: close\r\n"
    head += f"Authorization: Bearer {caller.token}\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def rest_of(connection):
    received = bytearray()
    with connection, suppress(ConnectionResetError):
        while piece := connection.recv(1 << 20):
            received += piece
    return received


def test_the_request_rate(limited):
    _, greedy, modest = limited(requestsPerSecond=2)
    answers = [greedy.version() for _ in range(30)]
    assert [answer.status for answer in answers[:9]] == [200] * 9
    refused = next(answer for answer in answers if answer.status != 200)
    assert "limits.requestsPerSecond" in refused.refusal(429)
    assert refused.headers["Retry-After"] == "1"
    assert modest.version().status == 200
    eventually(lambda: greedy.version().status == 200)


def test_queries_queue_and_are_then_refused(limited):
    _, greedy, modest = limited(queries=1, queueSeconds=1)
    holding = begun(greedy, QUERY, 2)
    eventually(lambda: greedy.query().status == 429)
    assert "limits.queries" in greedy.metadata().refusal(429)
    assert (greedy.version().status, modest.query().status) == (200, 200)
    queued = begun(greedy, QUERY, 0)
    assert modest.query().status == 200  # By now the server has read the request before it.
    holding.close()
    assert rest_of(queued).startswith(b"HTTP/1.1 200")


def test_waiters(limited, provider):
    _, greedy, modest = limited(waiters=2)
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(c.version, waitAfterVersion=2) for c in (*[greedy] * 3, modest)]
        (refused,) = eventually(lambda: [each for each in waiting if each.done()])
        assert "limits.waiters" in refused.result().refusal(429)
        provider.log.commit(provider.file(1, 13))
    assert [each.result().version for each in waiting if each is not refused] == [3] * 3


def test_downloads(limited, content):
    _, greedy, modest = limited(downloads=1, queueSeconds=0)
    with requests.get(url := big_url(greedy), stream=True):
        assert "limits.downloads" in requests.get(url).json()["message"]
        assert requests.get(big_url(modest)).content == content
    eventually(lambda: requests.get(url).content == content)


def test_the_size_of_a_body(limited):
    _, caller, _ = limited()
    fitting = json.dumps({"unknown": " " * ((4 << 20) - 15)}).encode()
    assert caller.request("POST", QUERY, data=fitting).status == 200
    assert "4,194,304 bytes" in caller.request("POST", QUERY, data=fitting + b" ").refusal(413)
    zipped = {"data": gzip.compress(b"{}"), "headers": {"Content-Encoding": "gzip"}}
    assert "not be compressed" in caller.request("POST", QUERY, **zipped).refusal()


def test_a_slow_body(limited):
    _, caller, _ = limited(readSeconds=1)
    with begun(caller, QUERY, 2) as connection, connection.makefile() as reply:
        assert reply.readline().startswith("HTTP/1.1 408")


@pytest.mark.parametrize(
    ("said", "limit"),
    [
        (b"", "readSeconds"),
        (b"GET /healthz HTTP/1.1\r\nHost: he", "readSeconds"),
        (b"GET /healthz HTTP/1.1\r\nHost: here\r\n\r\n", "idleSeconds"),
    ],
)
def test_a_silent_connection_is_closed(limited, said, limit):
    server, *_ = limited(**{limit: 0.5})
    (connection := connect(server.endpoint)).sendall(said)
    assert rest_of(connection).endswith(b"ok\n") == (limit == "idleSeconds")


def test_a_waiter_is_not_taken_for_silent(limited):
    _, caller, _ = limited(readSeconds=0.3, idleSeconds=0.3, stalledSeconds=0.3)
    assert caller.version(waitAfterVersion=2, timeoutSeconds=2).version == 2


def test_stalled_downloads_hold_no_thread_each(limited, content):
    server, greedy, modest = limited()
    url, before = big_url(greedy), server.status("Threads")
    stalled = [requests.get(url, stream=True) for _ in range(100)]
    assert requests.get(big_url(modest)).content == content
    assert server.status("Threads") < before + 30
    assert stalled[0].content == content


def test_a_stalled_download_is_cut_and_frees_its_place(limited, content):
    _, caller, _ = limited(stalledSeconds=1, downloads=1, queueSeconds=20)
    stalled = requests.get(url := big_url(caller), stream=True)
    assert requests.get(url).content == content
    with pytest.raises(requests.RequestException):
        stalled.content  # noqa: B018


def test_a_stalled_reply_is_cut_and_frees_its_place(limited, provider):
    provider.log.commit(*(add(f"{n:0900}", None, {"tenant": "1"}) for n in range(20_000)))
    server, caller, _ = limited(stalledSeconds=1, queries=1, queueSeconds=20)
    stalled = begun(caller, QUERY, 0)
    eventually(lambda: "limits.stalledSeconds" in server.log)
    assert caller.metadata().status == 200
    assert not rest_of(stalled).endswith(b"0\r\n\r\n")


def test_a_file_that_changes_under_a_download_never_arrives_whole(limited, content, provider):
    download = requests.get(big_url(limited()[1]), stream=True)
    with open(provider.log.root / "big", "r+b") as file:
        file.write(b"other")
    with pytest.raises(requests.RequestException):
        download.content  # noqa: B018


def test_readers_that_hang_up_leave_nothing_open(limited, content):
    server, caller, _ = limited()
    url = big_url(caller)
    before = server.open_files()
    for _ in range(30):
        requests.get(url, stream=True).close()
    eventually(lambda: server.open_files() <= before)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_long_downloads_over_tls(provider, content):
    token = provider.add("acme", 1)
    server = provider.serve(ssl={"selfSigned": True})
    url = f"{server.endpoint.replace('http', 'https')}{route('t')}/query"
    reply = requests.post(url, headers={"Authorization": f"Bearer {token}"}, verify=False)
    (url,) = (
        json.loads(line)["file"]["url"] for line in reply.text.splitlines() if "/big?" in line
    )
    assert requests.get(url, verify=False).content == content
