"""What one recipient's work costs another, and what idle recipients cost."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import quantiles

import requests
import yaml

from benchmarks.report import Figure, Ratio
from sharing_server.tokens.secrets import secret_hash

_HINT = {"predicateHints": ["id = 0"]}


def add_recipients(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names:
        file = {"version": 1, "shares": ["s"], "tokens": [{"sha256": secret_hash(name)}]}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(file))
    return str(folder)


def neighbours(bench):
    def ninetieth(goes_on):
        """Of another recipient's small queries, each of which must succeed."""
        times = []
        while goes_on(times):
            started = time.perf_counter()
            session.post(server.url("thousand", "query"), json=_HINT).raise_for_status()
            times.append(time.perf_counter() - started)
            time.sleep(0.03)
        return [quantiles(times, n=10)[-1]]

    def keep_reading():
        while not done.is_set():
            server.query("million")

    done, recipients = threading.Event(), add_recipients(bench.folder / "neighbours", ["small"])
    with (
        bench.ours("million", "ten_million", recipientsDir=recipients) as server,
        requests.Session() as session,
        ThreadPoolExecutor(16) as others,
    ):
        session.headers["Authorization"] = "Bearer small"
        idle = ninetieth(lambda times: len(times) < 200)
        loading = others.submit(server.query, "ten_million", **_HINT)
        beside_load = ninetieth(lambda _: not loading.done())
        loading.result(), server.query("million")
        readers = [others.submit(keep_reading) for _ in range(16)]
        beside_replies = ninetieth(lambda times: len(times) < 200)
        done.set()
        for reader in readers:
            reader.result()
    work = "A small query's 90th percentile beside another recipient's 16 bulk replies"
    yield Ratio(work, beside_replies, "idle", idle, at_most=5)
    yield Ratio(
        "The same beside the load of 10 million files", beside_load, "idle", idle, at_most=5
    )


def idle_recipients(bench):
    recipients = add_recipients(bench.folder / "crowd", (f"r{n}" for n in range(5000)))
    with bench.ours(recipientsDir=recipients) as server:
        time.sleep(5)
        before = server.processor_seconds()
        time.sleep(20)
        share = 100 * (server.processor_seconds() - before) / 20
        crowded = server.memory() / 2**20
    with bench.ours() as server:
        alone = server.memory() / 2**20
    yield Figure("5,000 recipients, idle", [share], "% of a core", at_most=2)
    yield Ratio("Memory with 5,000 recipients", [crowded], "with one", [alone], "MiB")
