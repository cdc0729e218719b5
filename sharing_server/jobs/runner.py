"""Runs each job when it is behind, under a lease, and stores how the run ended."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from filelock import FileLock, Timeout

from sharing_server.config.settings import Settings
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.job_records import JobRecord
from sharing_server.errors import SharingError
from sharing_server.jobs.job import Job, JobContext, PartlyDone, replica_name, storable
from sharing_server.jobs.listing import all_jobs

logger = logging.getLogger(__name__)

_LIST_SECONDS = 0.5
_LOOK_TIMEOUT_SECONDS = 60
_LOOKS_PER_IDLE_TIME = 20
_KEPT_SECONDS = 30 * 24 * 3600


@contextmanager
def worker_name(settings: Settings) -> Iterator[str]:
    """Gives a name that no other running worker has, by a lock in stateDir.

    A worker that is started in a dead one's place gets its name, and so its leases, at once.
    """
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        lock = FileLock(settings.state_dir / f"jobs-{number}.lock", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
    try:
        yield f"{replica_name(settings)}/{number}"
    finally:
        lock.release()


class JobRunner:
    """One worker. Each job has a task of its own here, so that none can stop another."""

    def __init__(self, context: JobContext, name: str) -> None:
        self._context, self._name = context, name
        self._jobs: dict[str, Job] = {}
        self._records: dict[str, JobRecord] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wakers: dict[str, asyncio.Event] = {}
        self._runs: dict[str, asyncio.Task[Any]] = {}
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._far_leases: dict[tuple[str, float], float] = {}
        """When this worker first saw each job's lease with an end that is more than a lease off."""

    async def keep_running(self) -> None:
        """Runs the jobs until it is cancelled, and then gives up their leases."""
        try:
            await asyncio.gather(self._keep_listing(), self._keep_leases())
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _keep_listing(self) -> None:
        reported = None
        while True:
            started = time.monotonic()
            try:
                await self._list()
                reported = None
            except Exception as error:  # The jobs that are known go on meanwhile.
                if (cause := _cause(error)) != reported:
                    logger.warning("Cannot list the jobs: %s", cause)
                reported = cause
            await asyncio.sleep(max(_LIST_SECONDS, min(5, 10 * (time.monotonic() - started))))

    async def _list(self) -> None:
        earlier, self._jobs = self._jobs, {job.key: job for job in await all_jobs(self._context)}
        self._records = await self._context.records.all()
        for key in self._tasks.keys() - self._jobs.keys():
            self._tasks.pop(key).cancel()
            del self._wakers[key]
        for key, job in self._jobs.items():
            if key not in self._tasks:
                self._wakers[key] = asyncio.Event()
                self._tasks[key] = asyncio.create_task(self._attend(key, self._wakers[key]))
            is_changed = key in earlier and earlier[key].definition != job.definition
            if is_changed or self._record(key).is_requested:
                self._wakers[key].set()
        await self._end_silent_leases()
        long_ago = time.time() - _KEPT_SECONDS
        unlisted = self._records.keys() - self._jobs.keys()
        if old := [key for key in unlisted if self._records[key].leased_until < long_ago]:
            await self._context.records.forget(old, long_ago)

    async def _end_silent_leases(self) -> None:
        """Ends the leases that a clock which was ahead made too long, once nobody renews them."""
        now, latest_end = time.monotonic(), time.time() + self._lease_seconds
        leases = ((key, each.leased_until) for key, each in self._records.items() if each.holder)
        self._far_leases = {
            (key, end): self._far_leases.get((key, end), now)
            for key, end in leases
            if end > latest_end
        }
        for (key, end), seen_at in self._far_leases.items():
            if now - seen_at > self._lease_seconds:
                await self._context.records.end_lease(key, end)

    async def _keep_leases(self) -> None:
        """Renews the leases of the runs, and stops those that another worker has taken over."""
        while True:
            await asyncio.sleep(self._lease_seconds / 3)
            if runs := dict(self._runs):
                with suppress(DatabaseUnavailable):
                    held = await self._context.records.renew(runs, self._name, self._lease_seconds)
                    for key in runs.keys() - held:
                        runs[key].cancel()

    async def _attend(self, key: str, woken: asyncio.Event) -> None:
        """Looks at one job again and again, less often the longer it has had nothing to do."""
        worked_at = time.monotonic()
        while job := self._jobs.get(key):
            woken.clear()
            with suppress(DatabaseUnavailable):
                if await self._is_due(job, self._record(key)):
                    slots = self._slots.setdefault(job.kind, asyncio.Semaphore(job.runs_at_once))
                    async with slots:
                        await self._run_under_lease(key, self._jobs.get(key, job))
                    worked_at = time.monotonic()
            record = self._record(key)
            if record.is_leased or record.is_resting:
                worked_at = time.monotonic()
            pause = (time.monotonic() - worked_at) / _LOOKS_PER_IDLE_TIME
            shortest = self._context.state.settings.watch_interval_seconds
            await job.pause(woken, max(shortest, min(pause, job.longest_look_seconds)))

    async def _is_due(self, job: Job, record: JobRecord) -> bool:
        if record.is_leased and record.holder != self._name:
            return False
        if record.is_requested:
            return True
        if record.is_resting and record.definition == job.definition:
            return False
        try:
            async with asyncio.timeout(_LOOK_TIMEOUT_SECONDS):
                is_retry = record.failures and not job.retries_by_backlog
                return bool(is_retry or await job.backlog(record.progress))
        except Exception:
            return True  # The run will meet it too, and record it.

    async def _run_under_lease(self, key: str, job: Job) -> None:
        records, seen = self._context.records, self._record(key)
        if (record := await records.claim(key, self._name, self._lease_seconds)) is None:
            return
        outcome: dict[str, Any] = {}
        run = self._runs[key] = asyncio.create_task(self._run(key, job, record, seen))
        try:
            await asyncio.wait([run])
            outcome = {} if run.cancelled() else run.result()
        finally:
            run.cancel()
            del self._runs[key]
            if stored := await records.update(key, self._name, holder=None, **outcome):
                self._records[key] = stored
            else:
                logger.warning("Another worker has taken over the job %s.", job.id)

    async def _run(self, key: str, job: Job, record: JobRecord, seen: JobRecord) -> dict[str, Any]:
        """Runs a job, and gives the values to store in its record."""
        is_news = (record.succeeded_at, record.failed_at) != (seen.succeeded_at, seen.failed_at)
        if is_news and not await self._is_due(job, record):
            return {}  # Another worker has just run it.
        if record.is_requested:  # A request that comes during the run is for another.
            await self._context.records.update(key, self._name, is_requested=False)
        job.worker = self._name
        started, outcome = time.monotonic(), dict[str, Any](definition=job.definition)
        try:
            progress = await job.run(record.progress)
            ended_at = time.time()
            outcome |= {"progress": progress, "succeeded_at": ended_at, "failures": 0}
        except Exception as error:
            if isinstance(error, PartlyDone):
                outcome["progress"], error = error.progress, error.cause
            cause, ended_at = _cause(error), time.time()
            outcome |= {"error": cause, "failed_at": ended_at, "failures": record.failures + 1}
            if not record.failures or cause != record.error:
                surprise = None if isinstance(error, SharingError) else error
                logger.warning("The job %s failed: %s", job.id, cause, exc_info=surprise)
        rest = job.rest_seconds(outcome["failures"], time.monotonic() - started)
        return outcome | {"rests_until": ended_at + rest}

    def _record(self, key: str) -> JobRecord:
        return self._records.get(key) or JobRecord()

    @property
    def _lease_seconds(self) -> float:
        return self._context.state.settings.jobs.lease_seconds


def _cause(error: Exception) -> str:
    return storable(str(error) if isinstance(error, SharingError) else repr(error))
