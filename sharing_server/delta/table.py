"""Keeps up with one table: a request sees every commit that finished before it arrived."""

import asyncio
import time
from contextlib import suppress

from sharing_server import threads
from sharing_server.delta.index.table_cache import TableCache
from sharing_server.delta.log.commit_times import LOOK_BACK
from sharing_server.delta.log.delta_log import DeltaLog, LogGeneration
from sharing_server.delta.log.listing import (
    LOG_DIRECTORY,
    LogListing,
    commit_name,
    last_checkpoint,
    list_log,
)
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import (
    DamagedLog,
    FileChanged,
    NoTable,
    UnsupportedTable,
    VersionGone,
)
from sharing_server.storage.folder import FileInfo, Folder

_MOST_LISTED_COMMITS = 250_000
_TABLE_BYTES = 4_000
_FIRST_REACH = 1_000
_REVIEW_SECONDS = 10.0
_REVIEWED_COMMITS = 1_000


class Table:
    """A Delta table that is being served. Its subclasses say where the log is.

    Before each answer it checks the log for new commits, with two stats. Requests that arrive
    together share one check.
    """

    folder: Folder
    """The table's folder, which each kind of table sets before it is checked."""

    def __init__(self, cache: TableCache) -> None:
        self._cache = cache
        self._is_managed = False
        self._snapshot: LatestSnapshot | None = None
        self._last_readable: LatestSnapshot | None = None
        self._checked_at = self._reviewed_at = 0.0
        self._waiting: list[asyncio.Future[LatestSnapshot]] = []
        self._checker: asyncio.Task[None] | None = None
        self._listing_history = asyncio.Lock()

    async def latest_snapshot(self, max_staleness: float = 0) -> LatestSnapshot:
        """Gives the newest version, or one that was the newest within so many seconds."""
        if self._snapshot and time.monotonic() - self._checked_at < max_staleness:
            return self._snapshot
        # A check that is under way may already have missed a commit, so wait for the next.
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        if self._checker is None:
            self._checker = threads.start_shared(self._check_while_awaited())
        snapshot: LatestSnapshot = await waiter
        return snapshot

    async def data_folder(self) -> Folder:
        """Gives the folder of the table's data files, for which it may have to ask a catalog."""
        return (await self.latest_snapshot()).folder

    @property
    def is_open(self) -> bool:
        return self._snapshot is not None

    @property
    def nbytes(self) -> int:
        """A rough weight of the log's listing. All else that it has read is in the cache."""
        known = filter(None, (self._snapshot, self._last_readable))
        return _TABLE_BYTES + sum(each.log.listing.nbytes for each in known)

    def close(self) -> None:
        """Gives back all the memory that it holds. If used again, it loads the log anew."""
        for known in filter(None, (self._snapshot, self._last_readable)):
            known.log.drop_cached()
        self.forget()

    def forget(self) -> None:
        """Drops all that is known of the log, also by a check that is under way."""
        if self._snapshot:
            self._snapshot.log.generation.is_forgotten = True
        self._snapshot = self._last_readable = None

    async def last_readable(self) -> LatestSnapshot | None:
        """Finds the table as it stood before the damage to its log.

        For use once `latest_snapshot` has raised DamagedLog.
        """
        listing = LogListing(0).including(await list_log(self.folder, 0))
        known, generation = self._last_readable, LogGeneration()
        if known and known.log.listing == listing:
            return known

        async def opened(version: int) -> LatestSnapshot | None:
            with suppress(DamagedLog, VersionGone):
                return await self._open_at(listing, generation, version)
            return None

        # From one checkpoint to the next, damage spoils every version after it.
        end = (listing.latest or 0) + 1
        for start in sorted({0, *listing.checkpoints}, reverse=True):
            if snapshot := await opened(start):
                while end - snapshot.version > 1:
                    middle = (snapshot.version + end) // 2
                    if later := await opened(middle):
                        snapshot = later
                    else:
                        end = middle
                self._last_readable = snapshot
                return snapshot
            end = start
        return None

    async def is_outdated(self) -> bool:
        """Whether a log file has come, gone or changed since it was listed. Ask after a failure."""
        if (snapshot := self._snapshot) is None:
            return False
        known = snapshot.log.listing
        now = LogListing(known.floor).including(
            await list_log(self.folder, known.floor, snapshot.version)
        )
        return (now.commits, now.checkpoints) != (known.commits, known.checkpoints)

    async def history(self, snapshot: LatestSnapshot, first: int, last: int) -> LatestSnapshot:
        """Gives the same snapshot with a listing that is current and reaches back to `first`."""
        listing = snapshot.log.listing
        if self._covers(listing, first) and await self._is_intact(listing, first):
            return snapshot
        async with self._listing_history:
            current = self._snapshot
            if current and current.log.generation is snapshot.log.generation:
                shared = current.log.listing
                if self._covers(shared, first) and await self._is_intact(shared, first):
                    return snapshot.with_listing(shared)
            far_back = snapshot.version - first > _MOST_LISTED_COMMITS
            listing = await self._list_back(first, last if far_back else snapshot.version)
            if not snapshot.log.listing.agrees_with(listing):
                raise FileChanged(LOG_DIRECTORY)
            if not far_back:
                self._require_same_snapshot(snapshot, listing)
                if self._snapshot is snapshot:
                    self._snapshot = snapshot.with_listing(listing)
            return snapshot.with_listing(listing)

    async def _check_while_awaited(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            started = time.monotonic()
            try:
                snapshot = await self._checked()
            except Exception as error:
                for waiter in waiting:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                self._checked_at = started
                for waiter in waiting:
                    if not waiter.done():
                        waiter.set_result(snapshot)
        self._checker = None

    async def _checked(self) -> LatestSnapshot:
        try:
            snapshot = await self._check()
        except FileChanged:
            snapshot = await self._load()
        if snapshot.log.generation.is_forgotten:
            snapshot = await self._load()
        self._snapshot = snapshot
        return snapshot

    async def _check(self) -> LatestSnapshot:
        if (snapshot := self._snapshot) is None:
            return await self._load()
        known = self._latest_file(snapshot)
        same, following = await asyncio.gather(
            self.folder.stat(known.name), self.folder.stat(commit_name(snapshot.version + 1))
        )
        is_untouched = same and known.is_same(same) and known.changed_ns == same.changed_ns
        if not (is_untouched and await self._recent_log_is_unchanged(snapshot)):
            self.forget()
            return await self._load()
        if following is None:
            return self._snapshot or snapshot

        listing = snapshot.log.listing
        if len(listing.commits) > _MOST_LISTED_COMMITS:
            listing = await self._list_recent()
        else:
            listing = listing.including(await list_log(self.folder, snapshot.version))
        self._require_same_snapshot(snapshot, listing)
        return await self._open(listing, snapshot.log.generation)

    async def _recent_log_is_unchanged(self, snapshot: LatestSnapshot) -> bool:
        """Whether the recent log is as it was listed, which is checked only now and then.

        Two stats cannot show a commit beyond a gap, or an older file that has changed. Damage, such
        as a cut at a line's end, need not raise an error.
        """
        if (started := time.monotonic()) < self._reviewed_at + _REVIEW_SECONDS:
            return True
        first = max(0, snapshot.version - _REVIEWED_COMMITS)
        now = LogListing(first).including(await list_log(self.folder, first))
        self._reviewed_at = started
        if (
            snapshot.version + 1 not in now.commits
            and max(now.commits, default=0) > snapshot.version
        ):
            return False
        return snapshot.log.listing.agrees_with(now)

    async def _load(self) -> LatestSnapshot:
        self._reviewed_at = time.monotonic()
        return await self._open(await self._list_recent(), LogGeneration())

    async def _open(self, listing: LogListing, generation: LogGeneration) -> LatestSnapshot:
        latest = listing.latest
        if latest is None:
            raise await self._missing_table()
        return await self._open_at(listing, generation, latest)

    async def _missing_table(self) -> NoTable:
        """Gives the error for a log without commits."""
        return NoTable(
            "There is no Delta table at this table's location. The provider must correct it.",
            detail=f"no commits in {self.folder.location / LOG_DIRECTORY}",
        )

    async def _open_at(
        self, listing: LogListing, generation: LogGeneration, latest: int
    ) -> LatestSnapshot:
        log = DeltaLog(self.folder, self._cache, generation, listing, latest)
        configuration = await log.configuration(latest)
        if configuration.is_catalog_managed and not self._is_managed:
            raise UnsupportedTable(
                "This table is catalog-managed: only its catalog knows its latest commits, so it "
                "cannot be shared by path. The provider must add the catalog under `catalogs`, "
                "and give the table's location as catalog://NAME/catalog.schema.table."
            )
        return LatestSnapshot(log, configuration)

    async def _list_recent(self) -> LogListing:
        """Lists from a little before the last checkpoint, or everything if that hint misleads."""
        floor = max(0, (await last_checkpoint(self.folder))[0] - LOOK_BACK)
        listing = LogListing(floor).including(await list_log(self.folder, floor))
        if floor and not listing.checkpoints:
            return LogListing(0).including(await list_log(self.folder, 0))
        return listing

    async def _list_back(self, first: int, last: int) -> LogListing:
        listing, ceiling, reach = LogListing(last + 1), last, _FIRST_REACH
        while not self._covers(listing, first):
            floor = max(0, first - reach)
            files = await list_log(self.folder, floor, ceiling)
            listing = await threads.compute(listing.including, files, floor)
            ceiling, reach = floor - 1, reach * 10
        if not listing.has_a_start:
            # All of it has been cleaned up. The error should say where the log now starts.
            listing = listing.including(await list_log(self.folder, last + 1))
        return listing

    async def _is_intact(self, listing: LogListing, first: int) -> bool:
        """Whether the listed files are still there. Cleanup takes the oldest first, so two tell."""
        oldest = first if listing.oldest_commit is None else listing.oldest_commit
        files = [file for version in {oldest, first} if (file := listing.file_at(version))]
        found = await asyncio.gather(*(self.folder.stat(file.name) for file in files))
        return all(file.is_same(now) for file, now in zip(files, found, strict=True))

    def _require_same_snapshot(self, snapshot: LatestSnapshot, listing: LogListing) -> None:
        known = self._latest_file(snapshot)
        if not known.is_same(listing.file_at(snapshot.version)):
            raise FileChanged(known.name)

    @staticmethod
    def _covers(listing: LogListing, first: int) -> bool:
        # A commit's removes are of the version before it, so that one has to be readable too.
        return listing.floor <= max(0, first - LOOK_BACK) and listing.reaches(first - 1)

    @staticmethod
    def _latest_file(snapshot: LatestSnapshot) -> FileInfo:
        listing = snapshot.log.listing
        return listing.file_at(snapshot.version) or listing.commit(snapshot.version)
