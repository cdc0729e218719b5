"""Large tables: ten million files, wide statistics, large commits and long histories."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from benchmarks.bench import sampled
from benchmarks.contenders import curl, timed
from benchmarks.logs import ROWS_PER_FILE, added, commit_text, write_wide_log
from benchmarks.report import Figure, Ratio
from tests.support.logs import Log, field, metadata, protocol
from tests.support.servers import TOKEN

_GIB = 2**30
_HINT = {"predicateHints": [f"id = {12_345 * ROWS_PER_FILE}"]}


def _peak(work, size, at_most):
    return Figure(work, [size / _GIB], "GiB", at_most)


def ten_million_files(bench):
    times, keys = {}, []

    def after_a_commit():
        keys.append(f"ten_million/_delta_log/{21 + len(keys):020}.json")
        text = commit_text(added(10**7 + len(keys)))
        bench.minio.client.put_object(Bucket="lake", Key=keys[-1], Body=text)
        return server.query("ten_million", **_HINT)

    def work():
        times["first"] = [server.query("ten_million", **_HINT)]
        assert (
            len(server.files("ten_million", **_HINT))
            == len(server.files("hundred_k", **_HINT))
            == 1
        )
        pairs = sampled(
            lambda: [server.query(t, **_HINT) for t in ("ten_million", "hundred_k")], 15
        )
        times["hinted"], times["small"] = zip(*pairs, strict=True)
        times["fresh"] = sampled(after_a_commit, 9)
        times["full"] = [server.query("ten_million")]

    def restarted():
        with bench.ours("ten_million", is_restart=True) as server:
            return server.query("ten_million", **_HINT)

    with bench.ours("ten_million", "hundred_k") as server:
        peak = server.peak_during(work)
        few = sampled(lambda: server.query("hundred_k"), 3)
    index = sum(file.stat().st_size for file in bench.folder.glob(".sharing-server/index/*/*/*/*"))
    again = sampled(restarted, 3)
    for key in keys:
        bench.minio.client.delete_object(Bucket="lake", Key=key)
    small = "one of 100,000", times["small"]
    yield _peak("Peak memory for 10 million files: load, hints, a full reply", peak, 1)
    yield Ratio("Hints select one file of 10 million", times["hinted"], *small, at_most=3)
    yield Ratio("The same, just after a commit", times["fresh"], *small, at_most=10)
    yield Ratio(
        "The first such commit", times["fresh"][:1], "a warm query", times["hinted"], at_most=10
    )
    yield Ratio(
        "Its first answer after a restart", again, "the very first", times["first"], at_most=0.1
    )
    yield Ratio("A full reply of 10 million files", times["full"], "100,000", few)
    checkpoint = next(bench.local("ten_million").glob("_delta_log/*.parquet")).stat().st_size
    yield Ratio("Its index on disk", [index / _GIB], "its checkpoint", [checkpoint / _GIB], "GiB")


def workers(bench):
    def growth(count):
        with bench.ours("million", workers=count) as server, ThreadPoolExecutor(4) as clients:
            list(clients.map(server.query, ["thousand"] * 100))
            idle = server.memory()
            peak = server.peak_during(lambda: list(clients.map(server.query, ["million"] * 12)))
        return (peak - idle) / 2**20

    four, one = [growth(4)], [growth(1)]
    yield Ratio(
        "Four workers on 1,000,000 files, peak beyond idle", four, "one", one, "MiB", at_most=1.5
    )


def small_cache(bench):
    def in_turn(**settings):
        with bench.ours("million", "hundred_k", **settings) as server:
            return sampled(
                lambda: sum(server.query(t, **_HINT) for t in ("million", "hundred_k")), 9
            )[1:]

    work = "Two tables in turn, one of eight times `cacheBytes`"
    yield Ratio(work, in_turn(cacheBytes="50MB"), "both fitting", in_turn(), at_most=3)


def _read(session, url, method="POST", **fields):
    """Seconds to the last byte of all pages, and how many lines there were."""
    started, count = time.perf_counter(), 0
    while True:
        place = {"json" if method == "POST" else "params": fields}
        with session.request(method, url, stream=True, **place) as reply:
            reply.raise_for_status()
            tail = b""
            for chunk in iter(lambda: reply.raw.read(1 << 20), b""):
                count, tail = count + chunk.count(b"\n"), (tail + chunk[-4096:])[-4096:]
        end = json.loads(tail.splitlines()[-1]).get("endStreamAction", {})
        count -= 2 + ("maxFiles" in fields)
        if "nextPageToken" not in end:
            return time.perf_counter() - started, count
        fields["pageToken"] = end["nextPageToken"]


def _session():
    session = requests.Session()
    session.headers.update({"Authorization": f"Bearer {TOKEN}", "Accept-Encoding": "identity"})
    return session


def paging(bench):
    def pair(server, table, files):
        url = server.url(table, "query")
        time.sleep(1)
        (paged, count), (whole, again) = _read(session, url, maxFiles=2000), _read(session, url)
        assert count == again == files
        return paged, whole

    def row(work, pairs):
        paged, whole = zip(*pairs[1:], strict=True)
        return Ratio(work, paged, "in one reply", whole, at_most=5)

    small, large, session = ("two_hundred_k", 200_000), ("two_million", 2_000_000), _session()
    with bench.ours(small[0]) as server:
        yield row("200,000 files in pages of 2,000", sampled(lambda: pair(server, *small), 6))
    # Two million take longer than a signature is reused, so compare sizes without any reuse.
    with bench.ours(small[0], large[0], preSignedUrlTimeoutSeconds=60) as server:
        yield row("The same, signing every URL anew", sampled(lambda: pair(server, *small), 4))
        yield row("The same with 2,000,000 files", sampled(lambda: pair(server, *large), 2))


def large_actions(bench):
    log = Log(
        bench.folder / "large", protocol(), metadata(field("day", "date"), field("id", "long"))
    )
    with bench.ours(local={"t": log}) as server:
        server.query("t")
        log.path(1).write_text(commit_text(*map(added, range(500_000))))
        peak = server.peak_during(lambda: timed(curl(server.url("t", "version"))))
    yield _peak("Peak memory for `/version` after a commit of 500,000 files", peak, 0.3)

    def work():
        assert len(server.files("t", predicateHints=["id = 7"])) == 1
        server.query("t")

    for columns, at_most in ((300, 0.6), (1400, 1)):
        write_wide_log(root := bench.folder / f"wide{columns}", 50_000, columns)
        with bench.ours(local={"t": root}) as server:
            peak = server.peak_during(work) / _GIB
        title = f"Peak memory for 50,000 files with statistics on {columns:,} columns"
        yield Figure(title, [peak], "GiB", at_most=at_most)


def long_history(bench):
    log = Log(bench.folder / "long")
    for number in range(1, 100_001):
        log.commit({"add": added(number)["add"] | {"partitionValues": {}}})
        if number % 10_000 == 0:
            log.checkpoint()

    def changes(last, **fields):
        with bench.ours(local={"t": log}) as server, _session() as session:
            url, bounds = server.url("t", "changes"), {"startingVersion": 1, "endingVersion": last}
            if fields:  # The first page alone, with the log already listed.
                timed(curl(f"{url}?startingVersion=0&endingVersion=0"))
                return session.get(url, params=bounds | fields).elapsed.total_seconds()
            seconds, count = _read(session, url, "GET", **bounds)
            assert count == last
            return seconds

    with bench.ours(local={"t": log}) as server:
        url = server.url("t", "version?startingTimestamp=2026-01-20T00:00:00Z")
        found = sampled(lambda: timed(curl(url))[0], 10)[1:]
        warm = sampled(lambda: server.query("thousand", predicateHints=["id = 0"]), 9)
    yield Ratio(
        "Finding a timestamp among 100,000 commits", found, "a warm query", warm, at_most=10
    )
    yield Ratio(
        "`/changes` over 100,000 commits",
        [changes(100_000)],
        "10,000",
        [changes(10_000)],
        at_most=12,
    )
    pages = (sampled(lambda last=last: changes(last, maxFiles=100), 3) for last in (100_000, 1000))
    yield Ratio(
        "Its first page of 100 files", next(pages), "of 1,000 commits", next(pages), at_most=2
    )
