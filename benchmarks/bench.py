"""What the benchmarks share: generated logs in MinIO, and contenders to serve them."""

import os
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from benchmarks import contenders
from benchmarks.logs import write_log
from tests.support.minio import Minio

LOGS = {
    "thousand": {"files": 1_000},
    "hundred_k": {"files": 100_000},
    "two_hundred_k": {"files": 200_000},
    "two_million": {"files": 2_000_000},
    "ten_million": {"files": 10_000_000},
    "million": {"files": 1_000_000},
    "vectors": {"files": 100_000, "with_vectors": True},
    "history": {"files": 10_100, "commits": 10_000, "interval": 1_000},
    "window_small": {"files": 1_000, "commits": 100},
    "window_large": {"files": 1_000_000, "commits": 100},
}
GENERATED = Path(__file__).parents[1] / "build/bench-logs"
SAMPLES = 5


def sampled(measure, count=SAMPLES):
    return [measure() for _ in range(count)]


class Bench(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.minio = folder, Minio(folder)
        self.callback(self.minio.stop)
        self._uploaded = {}
        self.bars = {}

    def local(self, name):
        if not (root := GENERATED / name).exists():
            draft = GENERATED / f"{name}.{os.getpid()}"
            write_log(draft, **LOGS[name])
            draft.rename(root)
        return root

    def stored(self, *names):
        for name in names:
            if name not in self._uploaded:
                self._uploaded[name] = self.minio.upload(self.local(name), name)
        return {name: self._uploaded[name] for name in names}

    def ours(self, *names, env=None, local=None, is_restart=False, **settings):
        """A new process that has reached the store once, but loaded none of the named tables.

        It starts without an index, unless it is a restart of the one before.
        """
        if not is_restart:
            shutil.rmtree(self.folder / ".sharing-server", ignore_errors=True)
        tables = self.stored("thousand", *names) | (local or {})
        server = contenders.ours(self.folder, tables, self.minio.env | (env or {}), **settings)
        server.query("thousand")
        return server

    @cached_property
    def baselines(self):
        return self.enter_context(contenders.baselines(self.folder, self.minio.env))
