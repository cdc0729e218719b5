"""A table whose Delta log this server writes, in a way that all replicas agree on."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from sharing_server import threads
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.actions.keys import encode_name, foreign_prefix
from sharing_server.delta.log.listing import commit_name, list_log
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.table import Table
from sharing_server.derived.commits import NewVersion, commit_actions
from sharing_server.derived.joined_folder import JoinedFolder
from sharing_server.derived.log import Marks, StoredLog
from sharing_server.errors import (
    BrokenTable,
    DamagedLog,
    NoTable,
    SharingError,
    Unavailable,
    VersionGone,
)
from sharing_server.rows.table_files import FileGone
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL = 50
_REVIEW_SECONDS = 10
_MOST_RACES = 20


class LostRace(Unavailable):
    """Another process has changed the log first. Read its head, look at the source, and retry."""

    def __init__(self) -> None:
        super().__init__("Another replica is updating this table. Try again.")


@dataclass(frozen=True)
class Head:
    """The last version of a derived log."""

    snapshot: LatestSnapshot
    sources: Mapping[str, Any]
    """The versions of the sources, as that version's commit recorded them."""
    stored_log: StoredLog


class DerivedTable(Table, ABC):
    """A table that is brought up to date with its source, and then read like a Delta table.

    A kind of table says where its data files are, and makes the commits that are due. It must look
    at its source only after it has been given the head. Then no commit reflects an older state of
    the source than the one before it, however replicas race.
    """

    def __init__(self, tables: TableRegistry, location: Location) -> None:
        super().__init__(tables.cache)
        self.tables, self.location = tables, location
        self.place = tables.derived_place(location)
        """The folder of all that this server stores for the table, but for copies."""
        self.own_folder = tables.stores.folder(tables.own_files(location))
        """The folder for the data files that this server writes."""
        self.scratch = tables.settings.state_dir
        self._data: Folder = self.own_folder
        self._log: StoredLog | None = None
        self._head: Head | None = None
        self._marked = -1
        self._review_at = -math.inf
        self._reading = asyncio.Lock()

    @abstractmethod
    async def catch_up(self, head: Head | None) -> Head:
        """Commits what a request must see, and gives the head. None stands for an empty log.

        It is called before each answer, and again if it raises `LostRace`.
        """

    async def data_folder(self) -> Folder:
        return self._data

    def use_data_folder(self, folder: Folder) -> None:
        """Says that the log's relative paths start from a source's folder, and not `own_folder`."""
        own, source = self.place.resolved(), folder.location.resolved()
        # Writers pass by a hidden folder, as stateDir is unless it is set.
        is_hidden = "/." in f"/{own.path.removeprefix(source.prefix)}"
        is_state = self.tables.settings.rewrite_location is None and is_hidden
        if (source.contains(own) and not is_state) or own.contains(source):
            raise BrokenTable(
                "The server's log of this table would be written among the table's own files. "
                "The provider must move rewriteLocation, or set one."
            )
        is_moved = folder.location != self._data.location
        self._data = folder
        if is_moved:
            self._use(self._log)
        elif self._log and isinstance(self.folder, JoinedFolder):
            self.folder.data = folder  # Snapshots that are open get the new credentials too.

    async def head(self) -> Head | None:
        """Reads the log's last version, or gives None if it has none. It commits nothing."""
        if self.tables.require_shared_logs:
            await self.tables.require_shared_logs()
        await self.data_folder()
        async with self._reading:
            while True:
                log = await self._reviewed_log()
                try:
                    self._head = await self._intact_head(log)
                    return self._head
                except (DamagedLog, VersionGone) as damage:
                    await self._retire(log, damage.message)

    async def commit(self, head: Head | None, new: NewVersion) -> Head:
        """Makes the version after a head, or raises `LostRace` if that has been made already.

        It gives the new head, which may be of a later commit by another replica. After any other
        failure the commit may or may not have been made.
        """
        log, marked = await StoredLog.current(self.tables.stores, self.place)
        earlier, attempt = head.snapshot.configuration if head else None, uuid4().hex
        if head:
            version, table_id = head.snapshot.version + 1, head.snapshot.configuration.id
        else:
            version, table_id = await self._beginning(log, new)
        if marked >= version or (head and not await self._is_still_in(log, head)):
            self._review_at = self._reviewed_at = -math.inf
            raise LostRace
        await log.create_commit(
            version, commit_actions(new, earlier, table_id, attempt), self.scratch
        )
        if (await log.note(version)).attempt != attempt:
            raise LostRace
        if self._log is None or self._log.number != log.number:
            self._review_at = -math.inf
        latest = await self.head()
        if latest is None or latest.snapshot.configuration.id != table_id:
            raise Unavailable("The server's log of this table was lost. Try again.")
        if version and version % CHECKPOINT_INTERVAL == 0:
            await self._checkpoint(latest, version)
        return latest

    async def start_over(self, head: Head, reason: str) -> None:
        """Gives up a log. The next commit is version 0 of a table with another id."""
        async with self._reading:
            await self._retire(head.stored_log, reason)

    async def give_up_log(self, reason: str) -> int:
        """Gives up the log that is in use, without reading it, and gives its number."""
        async with self._reading:
            log, _ = await StoredLog.current(self.tables.stores, self.place)
            await self._retire(log, reason)
            return log.number

    async def is_outdated(self) -> bool:
        """Whether the log has changed, after giving it up if it has proved to be damaged."""
        if await super().is_outdated():
            return True
        if (head := self._head) is None:
            return False
        try:
            await head.snapshot.files()
        except DamagedLog as damage:
            await self.start_over(head, damage.message)
            return True
        return await self.start_over_if_files_are_lost()

    async def start_over_if_files_are_lost(self) -> bool:
        """Gives up the log if its head names an own file that is gone, or has been moved."""
        if (head := await self.head()) is None:
            return False
        is_all_own = self._data is self.own_folder
        named = await threads.compute(_own_keys, await head.snapshot.files(), self, is_all_own)
        if not named:
            return False
        prefix = "" if is_all_own else foreign_prefix(self.own_folder.location)
        async for page in self.own_folder.walk():
            named.difference_update(prefix + encode_name(file.name) for file in page)
        # A vacuum may have taken the files of a version that is no longer the last.
        later = await self.head() if named else None
        if later is None or later.snapshot.version != head.snapshot.version:
            return False
        await self.start_over(later, f"Its file {min(named)} is gone.")
        return True

    def forget(self) -> None:
        super().forget()
        self._head = None

    async def _beginning(self, log: StoredLog, new: NewVersion) -> tuple[int, str]:
        """Gives the version and the table id of an empty log's first commit."""
        return 0, str(uuid4())

    async def _checked(self) -> LatestSnapshot:
        if self.tables.settings.keeps_derived_logs_apart:
            # Version 7 of one replica would not be version 7 of another.
            raise BrokenTable(
                "This server is set up for replicas, which can agree on this table's versions only "
                "in a place that they share. The provider must set rewriteLocation."
            )
        for _ in range(_MOST_RACES):
            with suppress(LostRace):
                head = await self.head()
                try:
                    return (await self.catch_up(head)).snapshot
                except (DamagedLog, FileGone):
                    if not await self.is_outdated():
                        raise
                    self.forget()
        raise LostRace

    async def _reviewed_log(self) -> StoredLog:
        """Gives the log that is in use. Now and then it looks whether another replica left it."""
        if self._log is None or time.monotonic() > self._review_at:
            started = time.monotonic()
            log, self._marked = await StoredLog.current(self.tables.stores, self.place)
            if self._log is None or self._log.number != log.number:
                self._use(log)
            self._review_at = started + _REVIEW_SECONDS
        assert self._log
        return self._log

    def _use(self, log: StoredLog | None) -> None:
        self.forget()
        self._log = log
        if log:
            self.folder = JoinedFolder(self._data, log.folder)

    async def _intact_head(self, log: StoredLog) -> Head | None:
        """Reads the head and marks it as served. Raises DamagedLog if a later one has been."""
        known = self._head
        snapshot = await self._last_version()
        if (snapshot.version if snapshot else -1) < self._marked:
            self.forget()  # A commit beyond a gap shows only in a new listing.
            snapshot = await self._last_version()
        if snapshot is None:
            # The marks were read first, so they cannot be of a commit that has come since.
            if self._marked >= 0 and await log.marks.highest() >= 0:
                raise DamagedLog("Its commits are gone.")
            self._marked = -1
            return None
        if known and (known.snapshot.generation, known.snapshot.version) == (
            snapshot.generation,
            snapshot.version,
        ):
            self._require_reached(snapshot, self._marked)
            return replace(known, snapshot=snapshot)
        return await self._new_head(log, snapshot)

    async def _new_head(self, log: StoredLog, snapshot: LatestSnapshot) -> Head:
        table_id = snapshot.configuration.id
        witness = self.tables.stores.folder(Location.parse(str(self.scratch / "served-versions")))
        marks = (log.marks, Marks(witness, f"{self.place.name}/{table_id}"))
        marked = max([await each.highest() for each in marks])
        if snapshot.version < marked:  # Unless commits are lost, those have come since it was read.
            self.forget()
            later = await self._last_version()
            if later is None or later.configuration.id != table_id:
                raise DamagedLog("Its commits are gone.")
            self._require_reached(snapshot := later, marked)
        note = await log.note(snapshot.version)
        if note.table_id != table_id:
            raise DamagedLog(f"Its version {snapshot.version} is of another table.")
        for each in marks:
            await each.raise_to(snapshot.version)
        self._marked = snapshot.version
        return Head(snapshot, note.sources, log)

    async def _last_version(self) -> LatestSnapshot | None:
        try:
            return await super()._checked()
        except NoTable:
            return None

    async def _missing_table(self) -> NoTable:
        return NoTable("The server has not yet written a log for this table.")

    @staticmethod
    def _require_reached(snapshot: LatestSnapshot, marked: int) -> None:
        if snapshot.version < marked:
            raise DamagedLog(f"It ends at version {snapshot.version}, and has had later ones.")

    @staticmethod
    async def _is_still_in(log: StoredLog, head: Head) -> bool:
        """Whether a head's commit is in a log, and nothing follows it, even beyond a gap."""
        version = head.snapshot.version
        listed = {file.name for file in await list_log(log.folder, version)}
        if log.number != head.stored_log.number or commit_name(version) not in listed:
            return False
        if any(name >= commit_name(version + 1) for name in listed):
            return False
        return (await log.note(version)).table_id == head.snapshot.configuration.id

    async def _retire(self, log: StoredLog, reason: str) -> None:
        logger.warning(
            "The log of %s in %s begins anew, under another table id. %s",
            self.location,
            self.place,
            reason,
        )
        await log.retire()
        self._use(None)

    async def _checkpoint(self, head: Head, version: int) -> None:
        if head.snapshot.version == version:
            try:
                await head.stored_log.checkpoint(await head.snapshot.at(version), self.scratch)
            except (SharingError, OSError) as error:
                logger.warning("Wrote no checkpoint for %s: %s", self.location, error)


def _own_keys(files: FileSet, table: DerivedTable, is_all_own: bool) -> set[str]:
    """Gives the keys of the files that this server has written for a table, wherever that was."""
    mark = "" if is_all_own else f"/{table.place.name}/"
    parts = (part for part in files if is_all_own or part.batch.summary.has_odd_keys)
    columns = (part.pick(part.batch[name]) for part in parts for name in ("key", "dv_key"))
    return {key for keys in columns for key in keys.drop_null().to_pylist() if mark in key}
