"""Keeps up with one table: a request sees every commit that finished before it arrived."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import orjson

from sharing_server.delta.cache import Cache
from sharing_server.delta.commit_times import LOOK_BACK, CommitTimes
from sharing_server.delta.definition import Definition
from sharing_server.delta.listing import LOG_DIRECTORY, Listing, commit_name, list_log
from sharing_server.delta.log import Lineage, Log
from sharing_server.errors import (
    BrokenTable,
    DamagedLog,
    FileChanged,
    UnsupportedTable,
    VersionGone,
)
from sharing_server.storage.folder import FileInfo, Folder

_MOST_LISTED_COMMITS = 50_000
_FIRST_REACH = 1_000
_REVIEW_SECONDS = 10.0
_REVIEWED_COMMITS = 1_000


@dataclass(frozen=True)
class Head:
    """The latest version of a table, known to be readable."""

    log: Log
    definition: Definition

    @property
    def version(self) -> int:
        return self.log.latest

    @property
    def times(self) -> CommitTimes:
        return CommitTimes(self.log, self.definition)

    def with_listing(self, listing: Listing) -> "Head":
        return Head(replace(self.log, listing=listing), self.definition)


class Table:
    folder: Folder
    """Set by each kind of table before it is checked."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._is_managed = False
        self._head: Head | None = None
        self._last_readable: Head | None = None
        self._checked_at = self._reviewed_at = 0.0
        self._waiting: list[asyncio.Future[Head]] = []
        self._checker: asyncio.Task[None] | None = None
        self._listing_history = asyncio.Lock()

    async def head(self, max_staleness: float = 0) -> Head:
        if self._head and time.monotonic() - self._checked_at < max_staleness:
            return self._head
        # A check that is under way may already have missed a commit, so wait for the next.
        self._waiting.append(waiter := asyncio.get_running_loop().create_future())
        if self._checker is None:
            self._checker = asyncio.create_task(self._check_while_awaited())
        head: Head = await waiter
        return head

    @property
    def is_open(self) -> bool:
        return self._head is not None

    def forget(self) -> None:
        """Drops all that is known of the log, also by a check that is under way."""
        if self._head:
            self._head.log.lineage.is_forgotten = True
        self._head = self._last_readable = None

    async def last_readable(self) -> Head | None:
        """For a damaged log: the table as it stood before the damage. Call `head` first."""
        listing = Listing(0).including(await list_log(self.folder, 0))
        known, lineage = self._last_readable, Lineage()
        if known and known.log.listing == listing:
            return known

        async def opened(version: int) -> Head | None:
            with suppress(DamagedLog, VersionGone):
                return await self._open_at(listing, lineage, version)
            return None

        # From one checkpoint to the next, damage spoils every version after it.
        end = (listing.latest or 0) + 1
        for start in sorted({0, *listing.checkpoints}, reverse=True):
            if head := await opened(start):
                while end - head.version > 1:
                    later = await opened(middle := (head.version + end) // 2)
                    head, end = (later, end) if later else (head, middle)
                self._last_readable = head
                return head
            end = start
        return None

    async def is_outdated(self) -> bool:
        """After a failure: whether any log file has come, gone or changed since it was listed."""
        if (head := self._head) is None:
            return False
        known = head.log.listing
        now = Listing(known.floor).including(await list_log(self.folder, known.floor, head.version))
        return (now.commits, now.checkpoints) != (known.commits, known.checkpoints)

    async def history(self, head: Head, first: int, last: int) -> Head:
        """The same head, with a listing that is current and reaches back to version `first`."""
        listing = head.log.listing
        if self._covers(listing, first) and await self._is_intact(listing, first):
            return head
        async with self._listing_history:
            current = self._head
            if current and current.log.lineage is head.log.lineage:
                shared = current.log.listing
                if self._covers(shared, first) and await self._is_intact(shared, first):
                    return head.with_listing(shared)
            far_back = head.version - first > _MOST_LISTED_COMMITS
            listing = await self._list_back(first, last if far_back else head.version)
            if not head.log.listing.agrees_with(listing):
                raise FileChanged(LOG_DIRECTORY)
            if not far_back:
                self._require_same_head(head, listing)
                if self._head is head:
                    self._head = head.with_listing(listing)
            return head.with_listing(listing)

    async def _check_while_awaited(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            try:
                head = await self._checked()
            except Exception as error:
                for waiter in waiting:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                for waiter in waiting:
                    if not waiter.done():
                        waiter.set_result(head)
        self._checker = None

    async def _checked(self) -> Head:
        started = time.monotonic()
        try:
            head = await self._check()
        except FileChanged:
            head = await self._load()
        if head.log.lineage.is_forgotten:
            head = await self._load()
        self._head, self._checked_at = head, started
        return head

    async def _check(self) -> Head:
        if (head := self._head) is None:
            return await self._load()
        known = self._latest_file(head)
        same, following = await asyncio.gather(
            self.folder.stat(known.name), self.folder.stat(commit_name(head.version + 1))
        )
        if not (known.is_same(same) and await self._passes_review(head)):
            self.forget()
            return await self._load()
        if following is None:
            return self._head or head

        listing = head.log.listing
        if len(listing.commits) > _MOST_LISTED_COMMITS:
            listing = await self._list_recent()
        else:
            listing = listing.including(await list_log(self.folder, head.version))
        self._require_same_head(head, listing)
        return await self._open(listing, head.log.lineage)

    async def _passes_review(self, head: Head) -> bool:
        """Looks now and then for what two stats cannot show: a commit beyond a gap, or an older
        file that has changed. Damage, such as a cut at a line's end, need not raise an error."""
        if (started := time.monotonic()) < self._reviewed_at + _REVIEW_SECONDS:
            return True
        first = max(0, head.version - _REVIEWED_COMMITS)
        now = Listing(first).including(await list_log(self.folder, first))
        self._reviewed_at = started
        if head.version + 1 not in now.commits and max(now.commits, default=0) > head.version:
            return False
        return head.log.listing.agrees_with(now)

    async def _load(self) -> Head:
        self._reviewed_at = time.monotonic()
        return await self._open(await self._list_recent(), Lineage())

    async def _open(self, listing: Listing, lineage: Lineage) -> Head:
        latest = listing.latest
        if latest is None:
            raise BrokenTable(
                "There is no Delta table at this table's location. The provider must correct it.",
                detail=f"no commits in {self.folder.location / LOG_DIRECTORY}",
            )
        return await self._open_at(listing, lineage, latest)

    async def _open_at(self, listing: Listing, lineage: Lineage, latest: int) -> Head:
        log = Log(self.folder, self._cache, lineage, listing, latest)
        definition = await log.definition(latest)
        if definition.is_catalog_managed and not self._is_managed:
            raise UnsupportedTable(
                "This table is catalog-managed: only its catalog knows its latest commits, so it "
                "cannot be shared by path. The provider must add the catalog under `catalogs`, "
                "and give the table's location as catalog://NAME/catalog.schema.table."
            )
        return Head(log, definition)

    async def _list_recent(self) -> Listing:
        """Lists from a little before the last checkpoint, or everything if that hint misleads."""
        floor = max(0, await self._last_checkpoint_hint() - LOOK_BACK)
        listing = Listing(floor).including(await list_log(self.folder, floor))
        if floor and not listing.checkpoints:
            return Listing(0).including(await list_log(self.folder, 0))
        return listing

    async def _last_checkpoint_hint(self) -> int:
        try:
            file = await self.folder.stat(f"{LOG_DIRECTORY}/_last_checkpoint")
            return int(orjson.loads(await self.folder.read(file))["version"]) if file else 0
        except (FileChanged, ValueError, KeyError, TypeError):
            return 0

    async def _list_back(self, first: int, last: int) -> Listing:
        listing, ceiling, reach = Listing(last + 1), last, _FIRST_REACH
        while not self._covers(listing, first):
            floor = max(0, first - reach)
            listing = listing.including(await list_log(self.folder, floor, ceiling), floor)
            ceiling, reach = floor - 1, reach * 10
        if not listing.has_a_start:
            # All of it has been cleaned up. The error should say where the log now starts.
            listing = listing.including(await list_log(self.folder, last + 1))
        return listing

    async def _is_intact(self, listing: Listing, first: int) -> bool:
        """Cleanup takes the oldest commits first, so two files speak for all."""
        oldest = min(listing.commits, default=first)
        files = [file for version in {oldest, first} if (file := listing.file_at(version))]
        found = await asyncio.gather(*(self.folder.stat(file.name) for file in files))
        return all(file.is_same(now) for file, now in zip(files, found, strict=True))

    def _require_same_head(self, head: Head, listing: Listing) -> None:
        known = self._latest_file(head)
        if not known.is_same(listing.file_at(head.version)):
            raise FileChanged(known.name)

    @staticmethod
    def _covers(listing: Listing, first: int) -> bool:
        # A commit's removes are of the version before it, so that one has to be readable too.
        return listing.floor <= max(0, first - LOOK_BACK) and listing.reaches(first - 1)

    @staticmethod
    def _latest_file(head: Head) -> FileInfo:
        return head.log.listing.file_at(head.version) or head.log.listing.commit(head.version)


class PathTable(Table):
    """A table whose log in storage is the whole truth."""

    def __init__(self, folder: Folder, cache: Cache) -> None:
        super().__init__(cache)
        self.folder = folder
