"""Has Spark's executors make copies, with the very code that the server uses.

Storage options and mask keys travel inside the tasks' data. They are in no Spark setting, job name
or exception, since Spark logs those and shows them in its UI.
"""

import asyncio
import os
import pickle
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from sharing_server import threads
from sharing_server.catalogs.registry import OpenDerived, TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError, SharingError, Unavailable
from sharing_server.rewrite.pack_spec import PackMember, PackSpec
from sharing_server.rewrite.rewriter import PackMembers, Rewriter
from sharing_server.rewrite.tasks import CopyTask, by_source
from sharing_server.rows.table_files import TableFolders
from sharing_server.storage.location import Location

T = TypeVar("T")

_MOST_SPARK_TASKS = 10_000
_POLL_SECONDS = 0.2
_NEEDED_SETTINGS = (
    "version",
    "storage",
    "catalogs",
    "rewrite_location",
    "rewrite_concurrency",
    "pre_signed_url_timeout_seconds",
)


@dataclass(frozen=True)
class _Work:
    """What all the Spark tasks of one table have in common."""

    release: str
    settings: dict[str, Any]
    locations: Sequence[Location]
    """The table's location, as configured, and then its auxiliary ones."""
    members: Mapping[str, Sequence[PackMember] | None]
    """The members of new packs, by the digest of their spec."""
    open_derived: OpenDerived | None


class Cluster:
    """A connection to Spark. Its executors need this package, in the same version."""

    has_failed = False
    """Whether a job of Spark's has failed, after which the connection may be of no more use."""

    def __init__(self, master: str) -> None:
        try:
            from pyspark import SparkConf, SparkContext
        except ImportError:
            raise ConfigError("--spark needs: pip install 'sharing-server[spark]'") from None
        if master.startswith("local"):  # Then the executors can have this very installation.
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        try:
            settings = SparkConf().setIfMissing("spark.ui.showConsoleProgress", "false")
            self._spark = SparkContext(master, "sharing-server rewrite", conf=settings)
        except Exception as error:
            raise ConfigError(
                f"cannot start Spark with the master {master}: {_cause(error)}"
            ) from None

    def close(self) -> None:
        self._spark.stop()

    async def copy(
        self,
        tasks: Sequence[CopyTask],
        location: Location,
        sources: TableFolders,
        rewriter: Rewriter,
        members: PackMembers,
    ) -> AsyncIterator[int]:
        """Makes the copies that are missing, and says now and then how many there are."""
        missing = await rewriter.missing(tasks, sources)
        if files := by_source(missing):
            needed = {key: getattr(rewriter.settings, key) for key in _NEEDED_SETTINGS}
            places = [location, *(folder.location for folder in sources[1:])]
            specs = {task.spec.pack.digest: task.spec.pack for task in missing if task.spec.pack}
            by_spec = {digest: await members(spec) for digest, spec in specs.items()}
            work = _Work(version("sharing-server"), needed, places, by_spec, rewriter.open_derived)
            group = uuid4().hex
            job = asyncio.ensure_future(threads.blocking(self._run, work, files, group))
            try:
                while not (await asyncio.wait([job], timeout=_POLL_SECONDS))[0]:
                    done = await threads.blocking(self._share_done, group)
                    yield len(tasks) - len(missing) + int(done * len(missing))
            finally:
                self._spark.cancelJobGroup(group)
            if failures := job.result():
                raise SharingError(f"{failures[0]} [on {len(failures):,} of Spark's tasks]")
            if await rewriter.missing(missing, sources):
                raise ConfigError(
                    "Spark's executors made copies that are not in rewriteLocation as seen from "
                    "here. Use a bucket, or a folder that all machines share."
                )
        yield len(tasks)

    async def query(self, work: Callable[[Any], T], seconds: float) -> T:
        """Calls a function with a new SparkSession, on a thread, or raises TimeoutError."""
        from pyspark.sql import SparkSession

        def run() -> T:
            self._spark.setJobGroup(group, "A view", interruptOnCancel=True)
            try:
                return work(SparkSession(self._spark).newSession())
            except Exception as error:
                raise SharingError(f"Spark's job failed: {_cause(error)}") from None

        group = uuid4().hex
        try:
            return await asyncio.wait_for(threads.blocking(run), seconds)
        finally:
            self._spark.cancelJobGroup(group)

    def _run(self, work: _Work, files: Sequence[Sequence[CopyTask]], group: str) -> list[str]:
        count = min(len(files), _MOST_SPARK_TASKS)
        shares = (files[start::count] for start in range(count))
        data = [pickle.dumps([task for tasks in share for task in tasks]) for share in shares]
        self._spark.setJobGroup(group, f"Copies of {len(files):,} files")
        try:
            return list(
                self._spark.parallelize(data, count).flatMap(partial(_execute, work)).collect()
            )
        except Exception as error:
            self.has_failed = True
            raise Unavailable(f"Spark's job failed: {_cause(error)}") from None

    def _share_done(self, group: str) -> float:
        tracker = self._spark.statusTracker()
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
        stages = filter(None, (tracker.getStageInfo(id) for job in jobs for id in job.stageIds))
        return max((float(each.numCompletedTasks / each.numTasks) for each in stages), default=0)


class Clusters:
    """Connects a worker to Spark when a job first needs that, and keeps the connection."""

    def __init__(self) -> None:
        self._connected: tuple[str, Cluster] | None = None
        self._connecting = asyncio.Lock()

    async def at(self, master: str) -> Cluster:
        async with self._connecting:
            if (
                self._connected is None
                or self._connected[0] != master
                or self._connected[1].has_failed
            ):
                await threads.blocking(self.close)
                self._connected = master, await threads.blocking(Cluster, master)
            return self._connected[1]

    def close(self) -> None:
        """Ends the connection, if there is one. The next job makes another."""
        connected, self._connected = self._connected, None
        if connected:
            connected[1].close()


def _execute(work: _Work, data: bytes) -> Iterator[str]:
    """Runs on an executor, and gives any failure as a value. Spark retries one that may pass."""
    if (own := version("sharing-server")) != work.release:
        yield f"An executor has sharing-server {own}, and not {work.release}."
        return
    try:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(_copy(work, pickle.loads(data), Path(scratch)))
    except Unavailable as error:
        raise RuntimeError(error.message) from None  # Its detail is the store's own answer.
    except SharingError as error:
        yield str(error)
    except Exception as error:
        yield f"An executor failed: {error!r}"


async def _copy(work: _Work, tasks: Sequence[CopyTask], scratch: Path) -> None:
    settings = Settings.model_construct(**work.settings, state_dir=scratch, index_bytes=0)
    tables = TableRegistry(settings, work.open_derived)
    sources = [await tables.folder(location) for location in work.locations]

    async def members(spec: PackSpec) -> Sequence[PackMember] | None:
        return work.members[spec.digest]

    await Rewriter(settings, tables).copies(tasks, sources, None, members)


def _cause(error: Exception) -> str:
    """Picks the telling line of a Java or Python stack trace."""
    lines = [line.strip() for line in str(error).splitlines() if not line.startswith(("\t", " "))]
    named = [line for line in lines if "Error: " in line or "Exception: " in line]
    if any("No module named 'sharing_server'" in line for line in named):
        return "its executors lack sharing-server. Install it in their PYSPARK_PYTHON."
    return (named or lines or [type(error).__name__])[-1].lstrip(": ")
