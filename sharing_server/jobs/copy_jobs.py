"""The jobs that keep up the copies of the tables that have been read lately."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from sharing_server.database.demand import Demand
from sharing_server.database.job_records import Progress
from sharing_server.database.tables import row_id
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import BrokenTable, Forbidden, SharingError, Unsupported
from sharing_server.jobs.job import Backlog, Job, JobContext, backlog_after
from sharing_server.jobs.preparing import Outcomes, Preparer
from sharing_server.jobs.targets import options_digest, policies_digest, table_named, targets_of
from sharing_server.policy import window
from sharing_server.rewrite.cluster import Cluster
from sharing_server.scan.copy_plans import plan_copies
from sharing_server.scan.read_notes import reader_in
from sharing_server.scan.spec import VersionRange
from sharing_server.shares.share import SharedTable

_REST_PER_RUN = 3
_LONGEST_REST_SECONDS = 60
_MOST_VERSIONS = 100
_FIRST_REACH_SECONDS = 60


async def copy_jobs(context: JobContext) -> list[Job]:
    """Lists the jobs of each table whose copies have been needed within `jobs.readWithin`."""
    by_table = defaultdict(list)
    for each in await context.demand(context.state.settings.jobs.read_within):
        by_table[each.table.lower()].append(each)
    jobs: list[Job] = []
    for name, demand in by_table.items():
        if table := await table_named(context.state, name):
            jobs.append(SnapshotJob(context, table, demand))
            if table.options.shares_history:
                jobs.append(ChangesJob(context, table, demand))
    return jobs


class _CopyJob(Job):
    """A job that makes one table's copies, for the kinds of client that have read it."""

    def __init__(self, context: JobContext, table: SharedTable, demand: Sequence[Demand]) -> None:
        super().__init__(context, str(table), str(table))
        self._shared, self._demand = table, demand
        self._preparer = Preparer(self._cluster_for, leaves_room=True)

    @property
    def is_per_replica(self) -> bool:
        return self.context.state.settings.rewrite_location is None

    @property
    def definition(self) -> str:
        place = self.context.state.settings.copies_location
        return row_id(options_digest(self._shared), place, *self._demand)

    async def _latest(self) -> LatestSnapshot:
        state = self.context.state
        table = state.tables.at(self._shared.location)
        return await table.latest_snapshot(state.settings.watch_interval_seconds / 2)

    async def _cluster_for(self, size: int) -> Cluster | None:
        settings = self.context.state.settings
        if settings.jobs.spark and settings.rewrite_location and size >= settings.jobs.spark_bytes:
            return await self.context.clusters.at(settings.jobs.spark)
        return None

    @staticmethod
    async def _note_on(outcomes: Outcomes) -> str | None:
        """Raises the first failure once all work is done. A refused policy only gives a note."""
        failures = [(t, error) async for t, error in outcomes if isinstance(error, SharingError)]
        for _, error in failures:
            if not isinstance(error, Forbidden | Unsupported):
                raise error
        if not failures:
            return None
        others = f" The same goes for {len(failures) - 1:,} more." if len(failures) > 1 else ""
        return "Nothing is prepared of {}: {}".format(*failures[0]) + others


class SnapshotJob(_CopyJob):
    """Makes the copies of a table's latest version, for snapshots and engines."""

    kind = "copies"

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        latest = await self._latest()
        backlog = await backlog_after(latest, progress)
        if backlog is None and progress and progress["audience"] != await self._audience():
            return Backlog(0, time.time())
        return backlog

    async def run(self, progress: Progress | None) -> Progress:
        latest, audience = await self._latest(), await self._audience()
        reached = {"table": latest.configuration.id, "audience": audience}
        after = None
        # Without a new commit, the run was asked for, and looks at every file.
        if (
            progress
            and reached.items() <= progress.items()
            and progress["version"] < latest.version
        ):
            after = progress["version"]
        readers = [*dict.fromkeys(map(reader_in, self._demand))]
        targets = await targets_of(self.context.state, [self._shared])
        make_plan = partial(plan_copies, readers=readers, after=after)
        note = await self._note_on(self._preparer.prepare(targets, make_plan))
        return reached | {"version": latest.version, "note": note}

    def rest_seconds(self, failures: int, run_seconds: float) -> float:
        """Rests after a long run, as a busy table's files may be replaced before anybody asks."""
        rest = min(_LONGEST_REST_SECONDS, _REST_PER_RUN * run_seconds)
        return max(rest, super().rest_seconds(failures, run_seconds))

    async def _audience(self) -> str:
        """Gives a digest of all but the log that decides which copies are needed."""
        policies = await policies_digest(self.context.state, self._shared)
        return row_id(self.definition, policies, self._shared.options.window and window.today())


class ChangesJob(_CopyJob):
    """Makes the copies of each new commit, for the change feed, and for streams if any reads it."""

    kind = "changes"
    runs_at_once = 4

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        return await backlog_after(await self._latest(), progress)

    async def run(self, progress: Progress | None) -> Progress:
        latest, note = await self._latest(), None
        first, last = await self._first_version(latest, progress), latest.version
        try:
            note = await self._prepare(latest, first, last)
        except BrokenTable:
            if first == last:
                raise
            # A commit may have a broken file for good, and must not hold up those after it.
            for version in range(first, last):
                try:
                    await self._prepare(latest, version, version)
                except BrokenTable as error:
                    note = f"Nothing is prepared of version {version}: {error}"
            note = await self._prepare(latest, last, last) or note
        return {"table": latest.configuration.id, "version": last, "note": note}

    async def _prepare(self, latest: LatestSnapshot, first: int, last: int) -> str | None:
        """Prepares some versions, and gives a note on any policy that is refused."""
        targets, note = await targets_of(self.context.state, [self._shared]), None
        streaming = [reader_in(each) for each in self._demand if each.kind == "stream"]
        others = [reader for reader in map(reader_in, self._demand) if not reader.engine]
        has_feed = latest.configuration.change_feed_enabled
        for change_feed, readers in ((True, others if has_feed else []), (False, streaming)):
            if readers and first <= last:
                asked = VersionRange(first, last, change_feed)
                outcomes = self._preparer.prepare_changes(targets, [*dict.fromkeys(readers)], asked)
                note = await self._note_on(outcomes) or note
        return note

    async def _first_version(self, latest: LatestSnapshot, progress: Progress | None) -> int:
        """Gives the first version to prepare. Streams will have got past older ones alone."""
        oldest = max(latest.version - _MOST_VERSIONS, self._shared.options.start_version) + 1
        if progress and progress["table"] == latest.configuration.id:
            return max(oldest, int(progress["version"]) + 1)
        # The first read may have come just before some commits.
        first, since_ms = latest.version + 1, 1000 * (time.time() - _FIRST_REACH_SECONDS)
        while first > oldest and first - 1 in latest.commit_versions:
            if await latest.times.earliest_of(first - 1) < since_ms:
                break
            first -= 1
        return first
