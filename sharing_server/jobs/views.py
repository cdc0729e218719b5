"""The jobs that refresh views, and that delete the rows of those which are no longer shared."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import Any, cast

from cachetools import TTLCache

from sharing_server import threads
from sharing_server.database.job_records import Progress
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.derived.own_files import RETENTION_SECONDS
from sharing_server.derived.table import LostRace
from sharing_server.derived.views import upkeep
from sharing_server.derived.views.on_spark import computed_on_spark
from sharing_server.derived.views.register import ViewRegister
from sharing_server.derived.views.sources import SourceVersions
from sharing_server.derived.views.table import ComputeElsewhere, ViewTable
from sharing_server.errors import SharingError
from sharing_server.jobs.job import Backlog, Job, JobContext, backlog_every
from sharing_server.rewrite import erasure
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_DAY_SECONDS = 86_400
_TIDY_SECONDS = 6 * 3600

_has_stored_views: TTLCache[str, bool] = TTLCache(maxsize=16, ttl=_TIDY_SECONDS)


class ViewJob(Job):
    """Keeps one view up with its sources, and its storage in order."""

    kind = "view"

    def __init__(self, context: JobContext, shared: Sequence[SharedTable], seconds: float) -> None:
        """`shared` are the tables that have the view, and `seconds` is their shortest `refresh`."""
        super().__init__(context, str(shared[0]), str(shared[0]))
        self._shared, self.location, self._seconds = shared, shared[0].location, seconds
        self._uses_today = self._has_computed = False

    @property
    def is_per_replica(self) -> bool:
        return self.context.state.settings.rewrite_location is None

    @property
    def definition(self) -> str:
        settings = self.context.state.settings
        limits = settings.jobs.spark, settings.view_memory_bytes, settings.view_timeout_seconds
        return sha256(ascii((self.location, self._seconds, limits)).encode()).hexdigest()[:32]

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        table, now = self._table, time.time()
        if (head := await table.head()) is None:
            return Backlog(0, now)
        inputs, progress = head.sources["inputs"], progress or {}
        is_of_head = (progress.get("tableId"), progress.get("version")) == (
            head.snapshot.configuration.id,
            head.snapshot.version,
        )
        if is_of_head:  # Later inputs may have given the same rows.
            inputs = progress["inputs"]
        if backlog := await _behind(await SourceVersions.latest(table.tables, table.view), inputs):
            return backlog
        is_tidy = is_of_head and not backlog_every(_TIDY_SECONDS, progress["tidiedAt"])
        return None if is_tidy else Backlog(0, now)

    async def run(self, progress: Progress | None) -> Progress:
        table, tidied_at = self._table, (progress or {}).get("tidiedAt", 0)
        if backlog_every(_TIDY_SECONDS, tidied_at):
            await upkeep.tidy(table)
            tidied_at = time.time()
        refreshed = await table.refresh(await self._spark())
        head, inputs = refreshed.head, refreshed.inputs
        self._uses_today, self._has_computed = bool(inputs["day"]), refreshed.is_computed
        with suppress(LostRace):
            compacted = await upkeep.compact(table, head)
            if compacted.sources["inputs"] == head.sources["inputs"]:
                head = compacted
        for shared in self._shared:
            await table.register.versions_of(str(shared)).raise_to(head.snapshot.version)
        return {
            "version": head.snapshot.version,
            "tableId": head.snapshot.configuration.id,
            "inputs": inputs,
            "tidiedAt": tidied_at,
        }

    def rest_seconds(self, failures: int, run_seconds: float) -> float:
        if failures:  # A query that fails late must not keep a core busy for good.
            return max(super().rest_seconds(failures, run_seconds), min(run_seconds, self._seconds))
        until_midnight = _DAY_SECONDS - time.time() % _DAY_SECONDS
        rest = self._seconds if self._has_computed else 0
        return min(rest, until_midnight) if self._uses_today else rest

    @property
    def _table(self) -> ViewTable:
        return cast(ViewTable, self.context.state.tables.at(self.location))

    async def _spark(self) -> ComputeElsewhere | None:
        if (master := self.context.state.settings.jobs.spark) is None:
            return None
        return partial(
            computed_on_spark, await self.context.clusters.at(master), self._table.tables
        )


class FormerViewsJob(Job):
    """Deletes what is stored of views that nothing has shared for a week."""

    kind = "former-views"
    longest_look_seconds = 3600

    @property
    def is_per_replica(self) -> bool:
        return self.context.state.settings.rewrite_location is None

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        if not progress:
            return Backlog(0, time.time())
        return backlog_every(_TIDY_SECONDS, progress["sweptAt"])

    async def run(self, progress: Progress | None) -> Progress:
        state = self.context.state
        register = ViewRegister(state.tables)
        for views in shared_views(state).values():  # Even those that fail, or rest for long.
            await register.note_use(views[0][0].location)
        for location in await former_views(state):
            if await register.unused_seconds(location) > RETENTION_SECONDS:
                await remove_view(state, location)
        return {"sweptAt": time.time()}


async def view_jobs(context: JobContext) -> list[Job]:
    state = context.state
    jobs: list[Job] = [
        ViewJob(context, [table for table, _ in views], min(seconds for _, seconds in views))
        for views in shared_views(state).values()
    ]
    place = state.settings.derived_location
    if jobs or place not in _has_stored_views:
        _has_stored_views[place] = bool(jobs)
        with suppress(SharingError):
            _has_stored_views[place] = bool(jobs or await ViewRegister(state.tables).locations())
    return [*jobs, FormerViewsJob(context, "all")] if _has_stored_views.get(place) else jobs


def shared_views(state: ServerState) -> dict[str, list[tuple[SharedTable, float]]]:
    """Groups the tables that are views by the id of their log, each with its `refresh`."""
    views: dict[str, list[tuple[SharedTable, float]]] = {}
    for schema in (each for share in state.shares.values() for each in share.schemas.values()):
        for name, view in schema.views.items():
            if table := schema.known_table(name):
                entry = table, view.refresh.total_seconds()
                views.setdefault(table.location.bucket, []).append(entry)
    return views


async def former_views(state: ServerState) -> list[Location]:
    """Lists the views that have stored rows and are not shared, as after a change of their SQL."""
    shared = shared_views(state)
    return [
        each for each in await ViewRegister(state.tables).locations() if each.bucket not in shared
    ]


async def remove_view(state: ServerState, location: Location) -> int:
    """Deletes a view's rows, log, copies and index entries, and counts its data files."""
    folder = state.tables.stores.folder(state.tables.own_files(location))
    await erasure.purge(await state.rewriter.store(state.rewriter.store_name([folder])), set())
    await threads.blocking(state.tables.cache.index.purge, folder.location, FileSet(), time.time())
    return await ViewRegister(state.tables).remove(location)


async def _behind(sources: SourceVersions, inputs: dict[str, Any]) -> Backlog | None:
    """Compares the sources and the date with the inputs of a refresh."""
    now, versions, since = time.time(), 0, list[float]()
    for source, snapshot in sources.snapshots.items():
        had = inputs["tables"][source.name.lower()]
        if had != sources.versions[source.name.lower()]:
            is_later = had["id"] == snapshot.configuration.id and had["version"] < snapshot.version
            first = had["version"] + 1 if is_later else snapshot.version
            versions += snapshot.version - first + 1
            first = first if first in snapshot.commit_versions else snapshot.version
            since.append(min(now, await snapshot.times.of(first) / 1000))
    if inputs["day"] not in (None, str(datetime.now(UTC).date())):
        since.append(now - now % _DAY_SECONDS)
    return Backlog(versions, min(since)) if since else None
