"""One soak: a writer and readers carry on through a seeded schedule of faults."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from statistics import median

from deltalake.exceptions import DeltaError

from tests.soak.cluster import FAULTS, Cluster
from tests.soak.readers import SnapshotReader, StreamReader, TryAgain
from tests.soak.writer import Writer
from tests.support.processes import Command, eventually
from tests.support.rows import deltalake_rows

_TABLES = ("whole", "part")
# What may come and go with the requests in flight, and with pools that fill when first needed.
_SLACK = {"memory (MiB)": 30, "open files": 25, "threads": 12, "tasks": 25}


class Soak:
    def __init__(self, folder, seed, prepare=None):
        """`prepare` runs in each replica's process before it starts."""
        self.faults, self.outcomes = Counter(), Counter()
        self._folder, self._seed, self._prepare = folder, seed, prepare
        self._samples, self._threads = [], []
        self._may_write, self._is_over = True, threading.Event()

    def run(self, faults):
        """Raises AssertionError at the first thing that is wrong."""
        with Cluster(self._folder, self._prepare) as cluster, ThreadPoolExecutor(16) as pool:
            self.writer = writer = Writer(self._folder / "table", cluster.minio, self._random("w"))
            streams = [
                StreamReader(route, cluster.replicas, writer, self._random(route + table), table)
                for route in ("changes", "query")
                for table in _TABLES
            ]
            snapshots = [
                SnapshotReader(cluster.replicas, writer, self._random(table), table)
                for table in _TABLES
            ]
            mirror = self._folder / "mirror"
            url = cluster.victim.caller.url("whole")
            following = Command(["follow", url, "--mirror", mirror], self._folder)
            cluster.callback(following.kill)
            try:
                writing = pool.submit(self._write, streams)
                self._threads = [pool.submit(self._read, each) for each in (*streams, *snapshots)]
                self._threads.append(writing)
                self._inflict(cluster, faults)
                self._may_write = False
                writing.result()
                self._eventually(lambda: {s.version for s in streams} == {writer.published})
                self._eventually(lambda: _rows_in(mirror) == writer.truth[-1])
            finally:
                self._is_over.set()
            self._require_no_failure()
        assert _rows_in(writer.root) == writer.truth[-1], "the model is wrong"
        for name, (early, late) in self.growth().items():
            assert late <= early + _SLACK[name], f"{name} grew from {early} to {late}"

    def growth(self):
        """The survivor's medians over the second and the last quarter of the run."""
        quarter = len(self._samples) // 4
        early, late = self._samples[quarter : 2 * quarter], self._samples[-quarter:]
        return {name: [median(s[name] for s in part) for part in (early, late)] for name in _SLACK}

    def _inflict(self, cluster, faults):
        random, server = self._random("faults"), cluster.survivor.server
        for _ in range(faults):
            (fault,) = random.choices(list(FAULTS), list(FAULTS.values()))
            # Storage requests are retried for about a second, so only some faults outlast that.
            cluster.suffer(fault, random.choice([0.05, 0.1, 0.3, 0.3, 1.5]))
            self.faults[fault] += 1
            time.sleep(random.choice([0, 0.1, 0.5]))
            self._require_no_failure()
            measured = (
                *(server.status("VmRSS") >> 10, server.open_files()),
                *(server.status("Threads"), server.metric("sharing_tasks")),
            )
            self._samples.append(dict(zip(_SLACK, measured, strict=True)))

    def _write(self, streams):
        while self._may_write and not self._is_over.wait(0.25):
            self.writer.step(oldest_needed=min(stream.version for stream in streams))

    def _read(self, reader):
        while not self._is_over.wait(0.02):
            try:
                reader.step()
                self.outcomes["right"] += 1
            except TryAgain as failure:
                self.outcomes[str(failure)] += 1
                time.sleep(0.1)

    def _eventually(self, condition):
        eventually(lambda: self._require_no_failure() or condition(), seconds=120)

    def _require_no_failure(self):
        for thread in self._threads:
            if thread.done():
                thread.result()

    def _random(self, purpose):
        return Random(f"{self._seed} {purpose}")


def _rows_in(folder):
    with suppress(DeltaError):  # There is no table yet.
        return Counter((row["id"], row["n"]) for row in deltalake_rows(folder))
