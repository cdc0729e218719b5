"""One soak: a writer, an admin and readers carry on through seeded faults."""

import os
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from random import Random
from statistics import median

from tests.soak.admin import Admin
from tests.soak.cluster import Cluster
from tests.soak.faults import (
    MEAN_RESTS,
    mean_rest,
    now_and_then_for_long,
    set_clocks_back,
    small_disk,
    worker,
)
from tests.soak.iceberg_writer import IcebergWriter
from tests.soak.readers import RIGHT, MirrorReader, SnapshotReader, StreamReader, rows_in
from tests.soak.tenants import readers_for_jobs
from tests.soak.thread_count import threads_beyond_the_pools
from tests.soak.writer import Writer
from tests.support.processes import Command

DOORS = ("sharing", "iceberg", "gateway", "export")
_LEAST_SAMPLES = 24  # A spell can bring a short run all of its faults within seconds.
# What may come and go with the requests in flight, and with pools that fill when first needed.
_SLACK = {
    "memory (MiB)": 30,
    "open files": 25,
    "threads": 12,
    "tasks": 25,
    "stateDir (KiB)": 300,
    "copies": 1000,
}


class Soak:
    patience_seconds = 240

    def __init__(self, folder, seed, bug=None, *, has_jobs=True, is_long=False):
        """`bug` runs in each replica's and worker's process before it starts.

        A long soak has faults that last a minute and, if root runs it, a disk that is really full.
        """
        self._is_long = is_long
        self._kind = {"has_jobs": has_jobs, "has_a_small_disk": is_long and os.geteuid() == 0}
        self.faults, self.outcomes = Counter(), defaultdict(Counter)
        self._folder, self._seed, self._bug = folder, seed, bug
        self._samples, self._threads = [], []
        self._is_calm, self._is_over = threading.Event(), threading.Event()

    def run(self, faults, each_minute=None):
        """Raises AssertionError at the first thing that is wrong."""
        self.cluster = cluster = Cluster(self._folder, self._bug, **self._kind)
        with cluster, ThreadPoolExecutor(48) as pool:
            self.writer = writer = Writer(
                self._folder / "table", cluster.minio, self.random("writer")
            )
            self.admin = Admin(cluster, self.random("admin"))
            streams = [
                StreamReader(self, m, table)
                for m in ("changes", "query")
                for table in ("whole", "part")
            ]
            steps, of_jobs = [(0.5, self.admin.step)], []
            pace = 3 if self._is_long else 1  # Two cores must keep up with the writers for long.
            if cluster.has_jobs:
                self.iceberg_writer = IcebergWriter(cluster.iceberg, self.random("iceberg"))
                steps.append((1.5 * pace, self.iceberg_writer.step))
                of_jobs = readers_for_jobs(self)
            readers = [*streams, *of_jobs]
            streams = [each for each in readers if isinstance(each, StreamReader)]
            mirror = MirrorReader(self, self._folder / "mirror")
            following = Command(
                ["follow", cluster.victim.caller.url("whole"), "--mirror", mirror.folder],
                self._folder,
            )
            cluster.callback(following.kill)
            try:
                stirring = [
                    pool.submit(
                        self._repeat,
                        0.4 * pace,
                        lambda: writer.step(min(each.version for each in streams)),
                    ),
                    *(pool.submit(self._repeat, *each) for each in steps),
                    *(pool.submit(self._afflict, part) for part in self._parts()),
                ]
                readers += (mirror, *(SnapshotReader(self, door) for door in DOORS))
                self._threads = [*stirring, *(pool.submit(self._read, each) for each in readers)]
                shown_at = time.monotonic()
                while self.faults.total() < faults or len(self._samples) < _LEAST_SAMPLES:
                    time.sleep(0.5)
                    if each_minute and time.monotonic() > shown_at + 60:
                        shown_at = time.monotonic()
                        each_minute(self)
                    self._require_no_failure()
                    assert following.process.is_alive(), following.log[-3000:]
                    cluster.survivor.require_no_stall()
                    self._measure()
                self._is_calm.set()
                self._eventually(lambda: all(each.done() for each in stirring))
                set_clocks_back(cluster)
                writer.append_for_all_tenants()
                self._eventually(lambda: {each.version for each in streams} == {writer.published})
                self._eventually(lambda: writer.truth[mirror.version] == writer.truth[-1])
                for each in of_jobs:
                    self._eventually(each.is_up_to_date, f"missing rows: the {each.name} is behind")
                if not self.admin.timeline[-1].is_granted:
                    self.admin.step()
                before = {door: self.outcomes[door][RIGHT] for door in DOORS}
                self._eventually(lambda: all(self.outcomes[d][RIGHT] > before[d] for d in DOORS))
            finally:
                self._is_calm.set()
                self._is_over.set()
                wait(self._threads, timeout=30)
            self._require_no_failure()
        assert rows_in(writer.root) == writer.truth[-1], "the model is wrong"
        tracebacks = [each for replica in cluster.replicas for each in replica.tracebacks]
        assert not tracebacks, "\n\n".join(tracebacks)

    def growth(self):
        """The survivor's medians over the second and the last quarter of the run."""
        quarter = len(self._samples) // 4
        early, late = self._samples[quarter : 2 * quarter], self._samples[-quarter:]
        names = _SLACK if quarter else ()
        return {name: [median(s[name] for s in part) for part in (early, late)] for name in names}

    def require_flat(self, *names):
        for name in names or _SLACK:
            early, late = self.growth()[name]
            assert late <= early + _SLACK[name], f"{name} grew from {early} to {late}"

    def require_work_was_done(self):
        """A run in which every request failed would have found nothing wrong either."""
        least = self.faults.total() // 500
        assert self.admin.done.total() >= least, "access has hardly changed"
        for reader, outcomes in self.outcomes.items():
            assert outcomes[RIGHT] >= least, f"{reader} has hardly read"

    def random(self, purpose):
        return Random(f"{self._seed} {purpose}")

    def _measure(self):
        survivor = self.cluster.survivor
        server = survivor.server
        measured = (
            server.status("VmRSS") >> 10,
            server.open_files(),
            threads_beyond_the_pools(server.process.pid),
            survivor.metric("sharing_tasks"),
            survivor.state_bytes() >> 10,
            self.cluster.copies(),
        )
        self._samples.append(dict(zip(_SLACK, measured, strict=True)))

    def _parts(self):
        lacks = {worker: not self.cluster.has_jobs, small_disk: not self.cluster.has_a_small_disk}
        return [part for part in MEAN_RESTS if not lacks.get(part)]

    def _afflict(self, part):
        random = self.random(part.__name__)
        afflict = now_and_then_for_long(part) if self._is_long else part
        rest = mean_rest(part, self._is_long)
        while not self._is_calm.wait(random.uniform(0, 2 * rest)):
            if fault := afflict(self.cluster, random):
                self.faults[fault] += 1

    def _repeat(self, rest, step):
        while not self._is_calm.wait(rest):
            step()

    def _read(self, reader):
        while not self._is_over.wait(0.1):
            self.outcomes[reader.name][reader.step()] += 1

    def _eventually(self, condition, complaint="the soak does not settle"):
        deadline = time.monotonic() + self.patience_seconds
        while not (self._require_no_failure() or condition()):
            assert time.monotonic() < deadline, complaint
            time.sleep(0.1)

    def _require_no_failure(self):
        for thread in self._threads:
            if thread.done():
                thread.result()
