"""What is stored of each job: how far it has got, how its last run ended, and its lease."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import orjson
from sqlalchemy import Connection, Executable, Row, or_, select

from sharing_server.database.batching import ChangeBatches
from sharing_server.database.connection import Database, upsert
from sharing_server.database.tables import jobs
from sharing_server.waits import is_waiting

Progress = Mapping[str, Any]
"""How far a job has got, in JSON's types. Operators are shown any `version` and `note` in it."""

_Values = dict[str, Any]

_STATEMENTS_AT_ONCE = 4


@dataclass(frozen=True)
class JobRecord:
    """One job's row. Times are seconds since the epoch."""

    progress: Progress | None = None
    holder: str | None = None
    """The worker that is running the job, or was when it died."""
    leased_until: float = 0
    is_requested: bool = False
    """Whether an operator has asked for a run."""
    succeeded_at: float | None = None
    failed_at: float | None = None
    failures: int = 0
    """The number of runs that have failed since one succeeded."""
    error: str | None = None
    """The cause of the last failure, even if a later run has succeeded."""
    definition: str | None = None
    """The job's definition at its last run."""
    rests_until: float = 0

    @property
    def is_leased(self) -> bool:
        return self.holder is not None and self.leased_until > time.time()

    @property
    def is_resting(self) -> bool:
        ended_at = (self.failed_at if self.failures else self.succeeded_at) or 0
        return is_waiting(self.rests_until, self.rests_until - ended_at)


_COLUMNS = (jobs.c.id, *(jobs.c[each.name] for each in fields(JobRecord)))


class JobRecords:
    """Reads and changes the jobs' rows, by their keys.

    Each change is one statement, which it shares with like ones of other jobs.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._queue = asyncio.Semaphore(_STATEMENTS_AT_ONCE)
        self._renewals = asyncio.Semaphore()
        self._batches = ChangeBatches[_Values, JobRecord]()

    async def all(self) -> dict[str, JobRecord]:
        if not self.database.is_in_use:
            return {}
        return {row.id: _record(row) for row in await self._rows(select(*_COLUMNS))}

    async def some(self, keys: Collection[str]) -> dict[str, JobRecord]:
        if not (keys and self.database.is_in_use):
            return {}
        rows = await self._rows(select(*_COLUMNS).where(jobs.c.id.in_(keys)))
        return {row.id: _record(row) for row in rows}

    async def claim(self, key: str, holder: str, seconds: float) -> JobRecord | None:
        """Takes a job's lease and gives its record, or None if another worker has the lease."""

        async def claim_all(changes: dict[str, _Values]) -> dict[str, JobRecord]:
            now, own = time.time(), jobs.c.holder == holder
            lease = {"holder": holder, "leased_until": now + seconds}
            is_free = or_(jobs.c.holder.is_(None), own, jobs.c.leased_until <= now)
            return await self._upsert(dict.fromkeys(changes, lease), is_free)

        return await self._batches.make(("claim", holder, seconds), claim_all, key, {})

    async def renew(self, keys: Collection[str], holder: str, seconds: float) -> set[str]:
        """Prolongs a worker's leases, and gives the keys of those that it still has."""
        update = jobs.update().where(jobs.c.holder == holder, jobs.c.id.in_(keys))
        update = update.values(leased_until=time.time() + seconds)
        return {row.id for row in await self._rows(update.returning(jobs.c.id), self._renewals)}

    async def end_lease(self, key: str, leased_until: float) -> None:
        """Ends a lease before its time, unless it has been renewed meanwhile."""
        update = jobs.update().where(jobs.c.id == key, jobs.c.leased_until == leased_until)
        await self._rows(update.values(holder=None).returning(jobs.c.id))

    async def update(self, key: str, held_by: str, **values: Any) -> JobRecord | None:
        """Changes a job's record and gives it, or None if the worker has lost the lease."""
        if "progress" in values:
            values["progress"] = orjson.dumps(values["progress"]).decode()

        async def update_all(changes: dict[str, _Values]) -> dict[str, JobRecord]:
            return await self._upsert(changes, jobs.c.holder == held_by)

        return await self._batches.make(("update", held_by, *values), update_all, key, values)

    async def request(self, key: str) -> JobRecord:
        """Asks for a run, whether or not the job is behind or resting."""
        return (await self._upsert({key: {"is_requested": True}}))[key]

    async def start_afresh(self, key: str) -> None:
        """Asks for a run that knows of no earlier one. One that is under way is stopped."""
        await self._upsert({key: {"is_requested": True, "progress": None, "holder": None}})

    async def forget(self, keys: Collection[str], idle_since: float) -> None:
        """Removes those of some records that no run has touched since a time."""
        delete = jobs.delete().where(jobs.c.id.in_(keys), jobs.c.leased_until < idle_since)
        await self._rows(delete.returning(jobs.c.id))

    async def execute(self, work: Callable[[Connection], None]) -> None:
        """Runs statements on the jobs' other tables."""
        await self.database.execute(work, self._queue)

    async def _upsert(self, changes: dict[str, _Values], where: Any = None) -> dict[str, JobRecord]:
        """Sets the same columns of some rows. It locks them in order, against deadlocks."""

        def upsert_rows(connection: Connection) -> dict[str, JobRecord]:
            insert = upsert(connection, jobs)
            values = {name: insert.excluded[name] for name in next(iter(changes.values()))}
            insert = insert.on_conflict_do_update(index_elements=["id"], set_=values, where=where)
            rows = [{"id": key, **vars(JobRecord()), **changes[key]} for key in sorted(changes)]
            return {r.id: _record(r) for r in connection.execute(insert.returning(*_COLUMNS), rows)}

        return await self.database.execute(upsert_rows, self._queue)

    async def _rows(
        self, statement: Executable, queue: asyncio.Semaphore | None = None
    ) -> list[Row[Any]]:
        return await self.database.execute(
            lambda connection: list(connection.execute(statement)), queue or self._queue
        )


def _record(row: Row[Any]) -> JobRecord:
    _, progress, *others = list(row)
    return JobRecord(orjson.loads(progress or "null"), *others)
