"""What is stored of each job: how far it has got, how its last run ended, and its lease."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Executable, Row, or_, select

from sharing_server.database.connection import Database, upsert
from sharing_server.database.tables import jobs

Progress = Mapping[str, Any]
"""How far a job has got, in JSON's types. Operators are shown any `version` and `note` in it."""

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


class JobRecords:
    """Reads and changes the jobs' rows, by their keys. Each change is one statement."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._queue = asyncio.Semaphore(_STATEMENTS_AT_ONCE)
        self._renewals = asyncio.Semaphore()

    async def all(self) -> dict[str, JobRecord]:
        if not self.database.is_in_use:
            return {}
        return {row.id: _record(row) for row in await self._rows(select(jobs))}

    async def claim(self, key: str, holder: str, seconds: float) -> JobRecord | None:
        """Takes a job's lease and gives its record, or None if another worker has the lease."""
        now = time.time()
        lease = {"holder": holder, "leased_until": now + seconds}
        is_free = or_(jobs.c.holder.is_(None), jobs.c.holder == holder, jobs.c.leased_until <= now)
        rows = await self._upsert(key, lease, is_free)
        return _record(rows[0]) if rows else None

    async def renew(self, keys: Collection[str], holder: str, seconds: float) -> set[str]:
        """Prolongs a worker's leases, and gives the keys of those that it still has."""
        update = jobs.update().where(jobs.c.holder == holder, jobs.c.id.in_(keys))
        update = update.values(leased_until=time.time() + seconds)
        return {row.id for row in await self._rows(update.returning(jobs.c.id), self._renewals)}

    async def update(self, key: str, held_by: str, **values: Any) -> JobRecord | None:
        """Changes a job's record and gives it, or None if the worker has lost the lease."""
        if "progress" in values:
            values["progress"] = orjson.dumps(values["progress"]).decode()
        update = jobs.update().where(jobs.c.id == key, jobs.c.holder == held_by).values(values)
        rows = await self._rows(update.returning(jobs))
        return _record(rows[0]) if rows else None

    async def request(self, key: str) -> JobRecord:
        """Asks for a run, whether or not the job is behind or resting."""
        return _record((await self._upsert(key, {"is_requested": True}))[0])

    async def forget(self, keys: Collection[str], idle_since: float) -> None:
        """Removes those of some records that no run has touched since a time."""
        delete = jobs.delete().where(jobs.c.id.in_(keys), jobs.c.leased_until < idle_since)
        await self._rows(delete.returning(jobs.c.id))

    async def execute(self, work: Callable[[Connection], None]) -> None:
        """Runs statements on the jobs' other tables."""
        await self.database.execute(work, self._queue)

    async def _upsert(self, key: str, values: dict[str, Any], where: Any = None) -> list[Row[Any]]:
        def upsert_row(connection: Connection) -> list[Row[Any]]:
            insert = upsert(connection, jobs).values({"id": key, **asdict(JobRecord()), **values})
            insert = insert.on_conflict_do_update(index_elements=["id"], set_=values, where=where)
            return list(connection.execute(insert.returning(jobs)))

        return await self.database.execute(upsert_row, self._queue)

    async def _rows(
        self, statement: Executable, queue: asyncio.Semaphore | None = None
    ) -> list[Row[Any]]:
        return await self.database.execute(
            lambda connection: list(connection.execute(statement)), queue or self._queue
        )


def _record(row: Row[Any]) -> JobRecord:
    values = row._asdict()
    del values["id"]
    return JobRecord(**values | {"progress": orjson.loads(row.progress or "null")})
