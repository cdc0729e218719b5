"""Polling, memory, downloads, and what they cost the store."""

import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import orjson

from benchmarks import contenders
from benchmarks.bench import sampled
from benchmarks.contenders import curl, timed
from benchmarks.report import Figure, Ratio
from tests.support.logs import Log, add
from tests.support.servers import TOKEN
from tests.support.store_proxy import StoreProxy


def polling(bench):
    with bench.ours(local={"local": bench.local("thousand")}) as server:
        pairs = sampled(lambda: (server.poll_rate("local"), bench.baselines.poll_rate("local")), 3)
        stored = sampled(lambda: server.poll_rate("thousand"), 3)
    local, floor = zip(*pairs, strict=True)
    yield Ratio("`/version`, local table", local, "Floor", floor, "/s", at_least=0.7)
    yield Ratio("`/version`, table in MinIO", stored, "Floor", floor, "/s")


def heavy_replies(bench):
    done = threading.Event()

    def keep_reading():
        while not done.is_set():
            server.query("million")

    with bench.ours("million", local={"local": bench.local("thousand")}) as server:
        idle = sampled(lambda: server.poll_rate("local"), 3)
        with ThreadPoolExecutor(8) as readers, _stalled_reader(server.url("million", "query")):
            peak = server.peak_during(lambda: list(readers.map(server.query, ["million"] * 8)))
            running = [readers.submit(keep_reading) for _ in range(8)]
            busy = sampled(lambda: server.poll_rate("local"), 3)
            peak = max(peak, server.memory()) / 2**30
            done.set()
            for reader in running:
                reader.result()
    yield Ratio(
        "`/version` while eight million-file replies stream", busy, "idle", idle, "/s", at_least=0.5
    )
    yield Figure("Peak memory then, with one reader stalled", [peak], "GiB", at_most=1)


def _stalled_reader(url):
    place = urlsplit(url)
    reader = socket.create_connection((place.hostname, place.port))
    head = f"POST {place.path} HTTP/1.1\r\nHost: {place.netloc}\r\nAuthorization: Bearer {TOKEN}"
    reader.sendall(f"{head}\r\nContent-Length: 0\r\n\r\n".encode())
    return reader


def downloads(bench):
    log, size = Log(bench.folder / "download"), 1 << 29
    (log.root / "file").write_bytes(os.urandom(1 << 20) * (size >> 20))
    log.commit(add("file", size=size))

    def speed(url):
        seconds, received = timed(curl(url))
        assert received == size
        return size / seconds / 1e6

    with bench.ours(local={"t": log}) as server, contenders.nginx(bench.folder, log.root) as nginx:
        url = orjson.loads(subprocess.check_output(server.query_command("t")).splitlines()[2])[
            "file"
        ]["url"]
        ours, theirs = zip(
            *sampled(lambda: (speed(url), speed(f"{nginx.origin}/file")), 7), strict=True
        )
    yield Ratio("A 512 MiB download", ours, "nginx", theirs, "MB/s", at_least=0.7)


def storage_requests(bench):
    proxy = StoreProxy(bench.minio.endpoint, latency=0.03)
    bench.callback(proxy.stop)

    def cost(action):
        proxy.requests.clear()
        return action(), proxy.requests.total()

    with bench.ours(
        "hundred_k", "window_small", env={"AWS_ENDPOINT_URL": proxy.endpoint}
    ) as server:
        _, cold = cost(lambda: server.query("hundred_k"))
        _, warm = cost(lambda: server.query("hundred_k"))
        seconds, commits = cost(lambda: server.query("window_small"))
        _, window = cost(lambda: server.query("window_small", startingVersion=11))
        alone, crowd = (
            sampled(lambda n=n: cost(lambda: server.poll_rate("thousand", n))[1], 3)
            for n in (1, 1000)
        )
    yield Ratio("Storage requests: a loaded table's query", [warm], "its first", [cold], "requests")
    yield Ratio(
        "Storage requests: a 100-version window",
        [window],
        "its table's first query",
        [commits],
        "requests",
    )
    yield Ratio(
        "First load of 100 commits, at 30 ms a request",
        [seconds],
        "one at a time",
        [commits * 0.03],
        at_most=0.25,
    )
    yield Ratio(
        "Storage requests in 3 s: 1,000 pollers",
        crowd,
        "one poller",
        alone,
        "requests",
        at_most=1.05,
    )
