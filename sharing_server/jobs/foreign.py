"""Keeps the logs of Iceberg tables and Parquet folders up to date, once they have been read.

A request does the same work if it comes first. The job spares it the wait, and makes each snapshot
a version before it can be expired.
"""

import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.database.job_records import Progress
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.past import expire_past
from sharing_server.jobs.job import Backlog, Job, JobContext, backlog_every
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_LISTING_SECONDS = 10
_UPKEEP_SECONDS = 1800


class SourceJob(Job):
    """Brings one foreign table's log up to its source, and now and then deletes its old past."""

    kind = "source"
    longest_look_seconds = 30  # A look at a folder lists all of it.

    def __init__(self, context: JobContext, shared: SharedTable) -> None:
        super().__init__(context, str(shared), str(shared))
        self._location = shared.location

    @property
    def is_per_replica(self) -> bool:
        return self.context.state.settings.rewrite_location is None

    @property
    def definition(self) -> str:
        return str(self._location)

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        if progress is None or progress["source"] != await self._table().source_version():
            return Backlog(1, time.time())
        return backlog_every(_UPKEEP_SECONDS, progress["vacuumedAt"])

    async def run(self, progress: Progress | None) -> Progress:
        table, vacuumed_at = self._table(), progress["vacuumedAt"] if progress else 0
        source = await table.source_version()  # First, so that it is never ahead of the log.
        latest = await table.latest_snapshot()
        if backlog_every(_UPKEEP_SECONDS, vacuumed_at):
            await expire_past(table)
            vacuumed_at = time.time()
        return {"source": source, "version": latest.version, "vacuumedAt": vacuumed_at}

    def _table(self) -> ForeignTable:
        table = self.context.state.tables.at(self._location)
        assert isinstance(table, ForeignTable)
        return table


@dataclass(frozen=True)
class _Listed:
    state_id: int
    """The `id` of the state, which would keep its registry alive."""
    at: float
    tables: list[SharedTable]


_listed: WeakKeyDictionary[TableRegistry, _Listed] = WeakKeyDictionary()


async def source_jobs(context: JobContext) -> list[Job]:
    """Lists a job for each shared Iceberg table or Parquet folder that has a log."""
    state = context.state
    known = _listed.get(state.tables)
    if not known or known.state_id != id(state) or known.at + _LISTING_SECONDS < time.monotonic():
        known = _listed[state.tables] = _Listed(
            id(state), time.monotonic(), await _with_logs(state)
        )
    return [SourceJob(context, shared) for shared in known.tables]


async def _with_logs(state: ServerState) -> list[SharedTable]:
    tables, found = state.tables, dict[Location, SharedTable]()
    for share in state.shares.values():
        for schema in share.schemas.values():
            for shared in await schema.foreign_tables():
                found.setdefault(shared.location, shared)
    if not found:
        return []
    root = Location.parse(state.settings.derived_location)
    names = set(await tables.stores.folder(root).subfolders())
    return [shared for place, shared in found.items() if tables.derived_place(place).name in names]
