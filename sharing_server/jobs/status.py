"""Says how each job is doing. It compares for itself, so one that no worker runs shows as late."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from sharing_server.concurrency import in_parallel
from sharing_server.config.recipients import utc_text
from sharing_server.database.job_records import JobRecord
from sharing_server.errors import NotFound, SharingError
from sharing_server.jobs.job import Backlog, Job, JobContext, backlog_after
from sharing_server.jobs.targets import table_named
from sharing_server.state import ServerState

_PATIENCE_SECONDS = 3
_PARALLEL = 32

JobState = Literal["idle", "waiting", "running", "failing"]


@dataclass(frozen=True)
class JobStatus:
    """One job's state, lag and last error."""

    id: str
    kind: str
    table: str | None
    state: JobState
    """`idle` if it is up to date, and `waiting` if it is behind and no worker has it."""
    version: int | None
    """The version that it has reached."""
    backlog: int | None
    """The commits that it has not dealt with. Null if the table could not be read just now."""
    lag_seconds: float | None
    """For how long the oldest of its work has been waiting."""
    worker: str | None
    """Who is running it."""
    note: str | None
    """What its last successful run had to leave undone."""
    last_success: str | None
    last_error: str | None
    last_error_time: str | None
    failures: int
    """The runs that have failed since one succeeded."""
    next_try: str | None


async def statuses_of(context: JobContext, jobs: Sequence[Job]) -> list[JobStatus]:
    """Gives the jobs' statuses within a few seconds, however slow their tables are."""
    records = await context.records.all()
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS

    async def status_of(job: Job) -> JobStatus:
        record, behind = records.get(job.key) or JobRecord(), None
        with suppress(SharingError, TimeoutError):
            async with asyncio.timeout_at(deadline):
                backlog = await job.backlog(record.progress)
            behind = (
                (backlog.versions, max(0.001, time.time() - backlog.since)) if backlog else (0, 0)
            )
        return _status(job, record, *behind or (None, None))

    return await in_parallel(status_of, jobs, _PARALLEL)


async def backlog_of_stream(state: ServerState, name: str, version: int) -> Backlog:
    """Gives the commits of a table that a stream lacks, which has read up to a version."""
    if (table := await table_named(state, name)) is None:
        raise NotFound(f"There is no table {name}.")
    latest = await state.tables.at(table.location).latest_snapshot()
    reached = {"table": latest.configuration.id, "version": version}
    return await backlog_after(latest, reached) or Backlog(0, time.time())


def _status(job: Job, record: JobRecord, backlog: int | None, lag: float | None) -> JobStatus:
    state: JobState = "idle"
    if record.failures:
        state = "failing"
    elif record.is_leased:
        state = "running"
    elif record.is_requested or lag != 0:
        state = "waiting"
    return JobStatus(
        id=job.id,
        kind=job.kind,
        table=job.table,
        state=state,
        version=(record.progress or {}).get("version"),
        backlog=backlog,
        lag_seconds=None if lag is None else round(lag, 3),
        worker=record.holder if record.is_leased else None,
        note=(record.progress or {}).get("note"),
        last_success=_moment(record.succeeded_at),
        last_error=record.error,
        last_error_time=_moment(record.failed_at),
        failures=record.failures,
        next_try=_moment(record.rests_until) if record.failures else None,
    )


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else utc_text(datetime.fromtimestamp(seconds, UTC))
