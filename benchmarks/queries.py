"""Snapshots, hints and windows."""

import time
from statistics import median

from benchmarks.bench import sampled
from benchmarks.contenders import curl, timed
from benchmarks.logs import ROWS_PER_FILE, added, commit_text
from benchmarks.report import Ratio
from tests.support.servers import DELTA

TABLE = "hundred_k"


def full_queries(bench):
    def cold():
        with bench.ours(TABLE) as server:
            return server.query(TABLE)

    def signed_anew():
        time.sleep(1.1)  # URLs of one minute are signed for a window of one second.
        return server.query(TABLE)

    bench.stored(TABLE)
    expected = bench.baselines.files(TABLE)
    assert len(expected) == 100_000
    libraries = sampled(lambda: bench.baselines.query(TABLE))
    first = sampled(cold)
    with bench.ours(TABLE, "vectors") as server:
        assert server.files(TABLE) == server.files(TABLE, capabilities=DELTA) == expected
        assert server.files("vectors", capabilities=DELTA) == expected
        parquet = sampled(lambda: server.query(TABLE), 9)
        delta = sampled(lambda: server.query(TABLE, capabilities=DELTA), 9)
        vectors = sampled(lambda: server.query("vectors", capabilities=DELTA), 9)
        zipped = sampled(lambda: timed(server.query_command(TABLE, encoding="gzip")))
        _, size = timed(server.query_command(TABLE))
    with bench.ours(TABLE, preSignedUrlTimeoutSeconds=60) as server:
        server.query(TABLE)
        anew = sampled(signed_anew)

    bench.bars = {
        "Ours, loaded": parquet,
        "Ours, signing anew": anew,
        "Ours, not yet loaded": first,
        "Libraries": libraries,
    }
    yield Ratio("100,000 files, not yet loaded", first, "Libraries", libraries, at_most=0.25)
    yield Ratio("Loaded, parquet format", parquet, "Libraries", libraries, at_most=0.04)
    yield Ratio("Loaded, delta format", delta, "Libraries", libraries, at_most=0.04)
    yield Ratio("Loaded, signing every URL anew", anew, "Libraries", libraries, at_most=0.15)
    yield Ratio("Loaded, a tenth with deletion vectors", vectors, "none with", delta)
    yield Ratio("Loaded, gzip: time", [seconds for seconds, _ in zipped], "plain", parquet)
    yield Ratio("Loaded, gzip: size", [zipped[0][1] / 1e6], "plain", [size / 1e6], "MB")


def a_million_files(bench):
    hint = {"predicateHints": [f"id = {123_456 * ROWS_PER_FILE}"]}
    keys = []

    def after_a_commit():
        keys.append(f"million/_delta_log/{21 + len(keys):020}.json")
        bench.minio.client.put_object(
            Bucket="lake", Key=keys[-1], Body=commit_text(added(10**6 + len(keys)))
        )
        return server.query("million", **hint)

    with bench.ours("million", TABLE) as server:
        listing = sampled(lambda: timed(curl(bench.baselines.url("million", "list")))[0], 3)
        assert len(server.files("million", **hint)) == 1
        hinted = sampled(lambda: server.query("million", **hint), 15)
        first_file = {"predicateHints": ["id = 0"]}
        assert len(server.files("thousand", **first_file)) == 1
        among_few = sampled(lambda: server.query("thousand", **first_file), 15)
        fresh = sampled(after_a_commit, 9)
        server.query(TABLE), server.query("million")
        pairs = sampled(lambda: (server.query(TABLE), server.query("million")), 9)
        small, large = zip(*pairs, strict=True)
    for key in keys:
        bench.minio.client.delete_object(Bucket="lake", Key=key)
    yield Ratio(
        "Hints select one file of 1,000,000", hinted, "deltalake lists them", listing, at_most=0.002
    )
    yield Ratio(
        "The same, just after a commit", fresh, "deltalake lists them", listing, at_most=0.01
    )
    yield Ratio("Hints select one file of 1,000,000", hinted, "one of 1,000", among_few)
    yield Ratio("1,000,000 files, loaded", large, "100,000", small, at_most=12)


def windows(bench):
    places = {
        "1,000 files": ("window_small", 11),
        "1,000,000 files": ("window_large", 11),
        "the start of 10,000 commits": ("history", 11),
        "the end of 10,000 commits": ("history", 9911),
    }
    times = {}
    with bench.ours("window_small", "window_large", "history") as server:
        before = server.peak_bytes()
        for name, (table, first) in places.items():
            window = {"startingVersion": first, "endingVersion": first + 99}
            assert len(server.files(table, capabilities=DELTA, **window)) == 100
            times[name] = sampled(
                lambda t=table, w=window: server.query(t, capabilities=DELTA, **w), 15
            )
        assert server.peak_bytes() - before < 200e6, "a window loaded the list of files"
    cheapest = min(times, key=lambda name: median(times[name]))
    for name in (name for name in times if name != cheapest):
        yield Ratio(
            f"A 100-version window at {name}",
            times[name],
            f"at {cheapest}",
            times[cheapest],
            at_most=2,
        )
