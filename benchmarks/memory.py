"""Memory under loads that stay within the default limits, and at ten times their size."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import requests

from benchmarks.bench import sampled
from benchmarks.logs import added, commit_text
from benchmarks.report import Figure, Ratio
from benchmarks.tenants import add_recipients
from tests.support.gateway import Bucket
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.servers import Caller

_GIB = 2**30


def _unread(stack, url, token=None):
    """Asks for a URL, and reads nothing."""
    place, connection = urlsplit(url), stack.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((place.hostname, place.port))
    bearer = f"Authorization: Bearer {token}\r\n" if token else ""
    head = f"GET {place.path}?{place.query} HTTP/1.1\r\nHost: {place.netloc}\r\n{bearer}\r\n"
    connection.sendall(head.encode())


def _until_idle(server):
    before = None
    while before is None or server.processor_seconds() - before > 0.2:
        before = server.processor_seconds()
        time.sleep(1)


def stopped_readers(bench):
    numbers = {f"x{n}": pc.random(3_000_000) for n in range(8)}
    log = Log(
        root := bench.folder / "wide", protocol(), metadata(*(field(n, "double") for n in numbers))
    )
    pq.write_table(pa.table(numbers), root / "file", row_group_size=250_000)
    log.commit(add("file", size=(root / "file").stat().st_size))
    tables, tokens = {"t": bench.minio.upload(root, "wide")}, [f"r{n}" for n in range(121)]
    readers = add_recipients(bench.folder / "readers", tokens)

    def download(server, token):
        return server.url("t", "export?format=parquet"), token

    def gateway_read(server, token):
        bucket = Bucket(Caller(f"{server.origin}/delta-sharing", token, bench.folder))
        (key,) = bucket.listed("s/d/t/data/")
        return bucket.client.generate_presigned_url("get_object", bucket.at(key)), None

    def first_bytes(url, token):
        started, headers = time.perf_counter(), {"Authorization": token and f"Bearer {token}"}
        with requests.get(url, headers=headers, stream=True) as reply:
            reply.raise_for_status()
            assert sum(map(len, islice(reply.iter_content(1024), 1000))) > 900_000
        return time.perf_counter() - started

    def load(ask, recipients, each):
        def work():
            for target in [ask(server, token) for token in tokens[:recipients]]:
                for _ in range(each):
                    _unread(stack, *target)
            _until_idle(server)
            beside.extend(sampled(lambda: first_bytes(*own), 3))

        with bench.ours(local=tables, recipientsDir=readers) as server, ExitStack() as stack:
            own, beside = ask(server, tokens[-1]), []
            idle = sampled(lambda: first_bytes(*own), 3)
            return server.peak_during(work) / _GIB, beside, idle

    for name, ask, each in (
        ("Parquet downloads", download, 4),
        ("gateway reads", gateway_read, 16),
    ):
        (peak, beside, idle), (tenfold, _, _) = (load(ask, n, each) for n in (12, 120))
        work = f"Peak memory: 12 recipients each open {each} {name}, and read nothing"
        yield Figure(work, [peak], "GiB", at_most=1.5)
        yield Figure("The same with 120 recipients", [tenfold], "GiB", at_most=1.5)
        yield Ratio("A thirteenth recipient's first MB beside the 12", beside, "idle", idle)


def _commits_of(root, files, each):
    """A log whose files are added by commits of so many."""
    types = {"id": "long", "amount": "double", "name": "string", "at": "timestamp", "day": "date"}
    log = Log(root, protocol(), metadata(*(field(*c) for c in types.items()), partition_by=["day"]))
    for start in range(0, files, each):
        log.version += 1
        with log.path(log.version).open("w") as commit:
            for at in range(start, start + each, 1000):
                commit.write(commit_text(*map(added, range(at, at + 1000))))
    return root


def _peak_of_six(bench, root, hidden, **fields):
    """Six queries at once, spread over a policy for each hidden column."""
    tables = {name: {"location": root, "hideColumns": [name]} for name in hidden}
    settings = {"rewriteLocation": "copies", "rewriteWaitSeconds": 0}
    with (
        bench.ours(local=tables, module="benchmarks.presumed_copies", **settings) as server,
        ThreadPoolExecutor(6) as clients,
    ):
        queries = clients.map(lambda name: server.query(name, **fields), islice(cycle(hidden), 6))
        return [server.peak_during(lambda: list(queries)) / _GIB]


def _at_both_sizes(work, small, large):
    yield Figure(f"Peak memory: {work}, under `hideColumns`", small, "GiB", at_most=1)
    yield Figure("The same with ten times the files", large, "GiB", at_most=1)


def planning_snapshots(bench):
    roots = map(bench.local, ("two_hundred_k", "two_million"))
    peaks = (_peak_of_six(bench, root, ["amount", "name", "at"]) for root in roots)
    yield from _at_both_sizes("six queries of 200,000 files", *peaks)


def planning_ranges(bench):
    for work, each in (("commits of 1,000", 1000), ("one commit", None)):
        roots = (
            _commits_of(bench.folder / f"{each}-{n}", n, each or n) for n in (200_000, 2_000_000)
        )
        peaks = (_peak_of_six(bench, root, ["name"], startingVersion=1) for root in roots)
        yield from _at_both_sizes(f"six ranges of 200,000 files in {work}", *peaks)
