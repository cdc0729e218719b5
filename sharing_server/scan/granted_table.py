"""One recipient's view of one table: which of its versions may be read, and where they are."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property, wraps
from typing import Concatenate, ParamSpec, TypeVar

from sharing_server.access.limits import RecipientLimits
from sharing_server.access.recipient import Grant
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.delta.log.commit_times import moment_of
from sharing_server.delta.snapshot import LatestSnapshot, Snapshot
from sharing_server.delta.table import Table
from sharing_server.errors import (
    BrokenTable,
    DamagedLog,
    FileChanged,
    IndexDamaged,
    InvalidRequest,
    NotReady,
    Unsupported,
    VersionGone,
)
from sharing_server.policy import window
from sharing_server.policy.policy import Policy
from sharing_server.policy.redaction import Redaction
from sharing_server.rewrite.rewriter import Rewriter
from sharing_server.scan.column_history import StoredNames, with_former_names
from sharing_server.scan.deadline import Deadline
from sharing_server.scan.read_notes import ReadNotes
from sharing_server.scan.spec import At
from sharing_server.storage.folder import Folder

P = ParamSpec("P")
T = TypeVar("T")


async def _no_peers() -> Sequence[Redaction]:
    return ()


@dataclass(frozen=True)
class GrantedTable:
    """A grant, with the parts of the server that it takes to scan its table.

    Doors pass it to the functions of this package, and use only its deadline themselves. Each
    method that gives a `Snapshot` refuses a version that the grant's policy does not share.
    """

    grant: Grant
    settings: Settings
    tables: TableRegistry
    rewriter: Rewriter
    limits: RecipientLimits
    deadline: Deadline
    names: StoredNames = field(default_factory=StoredNames)
    granted_since: Callable[[], float] = time.time
    """A function for the time from which the recipient is known to have had this very grant."""
    peers: Callable[[], Awaitable[Sequence[Redaction]]] = _no_peers
    """A function for the redactions of all known recipients of the table."""
    reads: ReadNotes = field(default_factory=ReadNotes)
    today: date | None = None
    """The day that the table's window goes by, if it has one. `with_window_date` sets it."""
    _policy: Policy | None = None

    @property
    def policy(self) -> Policy:
        return self._policy or self.grant.policy

    def with_window_date(self, snapshot: Snapshot, day: date | None = None) -> "GrantedTable":
        """Gives the table with its window, if it has one, fixed on a day or else on today."""
        if self.grant.policy.window is None:
            return self
        today = day or window.today()
        policy = self.grant.policy.on(today, snapshot.configuration)
        return replace(self, today=today, _policy=policy)

    @cached_property
    def delta_table(self) -> Table:
        return self.tables.at(self.grant.table.location)

    def without_deadline(self) -> "GrantedTable":
        """Gives the table with no limit on the wait for loading, for the operator's work."""
        return replace(self, deadline=replace(self.deadline, for_loading=None))

    def in_the_background(self) -> "GrantedTable":
        """Gives the table with no limit on the waits for loading and for copies.

        It is for work that outlasts a request which gives up.
        """
        return replace(self, deadline=replace(self.deadline, for_loading=None, for_copies=None))

    def within(self, seconds: float) -> "GrantedTable":
        """Gives the table with a shorter wait, for a caller that will ask again."""
        return replace(self, deadline=replace(self.deadline, overall=seconds))

    def require_url_access(self) -> None:
        if "url" not in self.grant.table.options.access_modes:
            raise Unsupported(
                "This table is shared by directory only. Use a client that reads with "
                "temporary-table-credentials, or ask the provider to add url to its accessModes."
            )

    async def snapshot(self, at: At | None) -> Snapshot:
        """Gives the latest version, or an earlier one if history is shared."""
        if at is None:
            latest = await self.latest_snapshot()
            return self.require_readable(await latest.at(latest.version))
        self.policy.require_history()
        if isinstance(at, int):
            return await self.snapshot_without_history_check(at)
        latest = await self.with_whole_log(await self.latest_snapshot(at))
        await self.require_shared_moment(latest, at)
        # Clients refresh URLs by asking again, so a moment must always mean the same version.
        if at > moment_of(await latest.times.of(latest.version)):
            raise await latest.times.after_latest(at)
        return await self._earlier(latest, await latest.times.last_until(at))

    async def snapshot_without_history_check(self, version: int) -> Snapshot:
        """Gives a version that the recipient was given before, which needs no shared history."""
        return await self._earlier(await self.latest_snapshot(version), version)

    async def snapshot_at(self, latest: LatestSnapshot, version: int | None) -> Snapshot:
        """Gives a version without the check of `historyShared`, from the latest snapshot."""
        if version is None or version == latest.version:
            return self.require_readable(await latest.at(latest.version))
        return await self._earlier(latest, version)

    async def latest_snapshot(self, *mentioned: At | None) -> LatestSnapshot:
        """Gives the latest version, for a request that mentions these points in time.

        It may be stale only if the request names nothing beyond it, so that no replica refuses a
        version that another has announced.
        """
        staleness = self.settings.staleness_seconds
        if any(isinstance(at, datetime) for at in mentioned):
            staleness = 0
        try:
            latest = await self.delta_table.latest_snapshot(staleness)
            if staleness and any(isinstance(at, int) and at > latest.version for at in mentioned):
                latest = await self.delta_table.latest_snapshot()
        except DamagedLog:
            if (earlier := await self._before_damage(mentioned)) is None:
                raise
            latest = earlier
        self.policy.require_version(latest.version)
        if latest.configuration.mapped and self.grant.table.options.restricts_columns:
            return await with_former_names(self.delta_table, latest, self.names)
        return latest

    async def listed_for_range(
        self, latest: LatestSnapshot, first: int, last: int
    ) -> LatestSnapshot:
        """Gives the snapshot with its log listed far enough back to read a range of versions."""
        if max(first, last) > latest.version:
            raise InvalidRequest(
                f"Version {max(first, last)} does not exist yet; the latest is {latest.version}."
            )
        if last < first:
            raise InvalidRequest(f"The range ends at version {last}, before its start at {first}.")
        (await self.policy_from(latest, first)).require_version(first)
        return await self.delta_table.history(latest, first, last)

    async def with_whole_log(self, latest: LatestSnapshot) -> LatestSnapshot:
        """Gives the snapshot with all of its log listed, as it takes to look up a moment."""
        return await self.listed_between(latest, 0, latest.version)

    async def listed_between(self, latest: LatestSnapshot, first: int, last: int) -> LatestSnapshot:
        """Lists the log for some versions, whether or not they are shared."""
        return await self.delta_table.history(latest, first, last)

    async def policy_from(self, latest: LatestSnapshot, first: int | None) -> Policy:
        """Gives the policy for a read from a version on, with `historyWindow` as a start version.

        That is the version that was the latest when the window began. Looking it up takes the
        whole log, so it is left out where `first` is known to come later.
        """
        policy = self.policy
        if policy.history_window is None:
            return policy
        since = datetime.now(UTC) - policy.history_window

        async def is_inside(latest: LatestSnapshot) -> bool:
            is_listed = first is not None and first in latest.commit_versions
            return is_listed and moment_of(await latest.times.earliest_of(first or 0)) > since

        if await is_inside(latest):
            return policy
        latest = await self.with_whole_log(latest)
        if await is_inside(latest):
            return policy
        start = await latest.times.in_force_since(since)
        return replace(policy, start_version=max(policy.start_version, start))

    async def require_shared_moment(self, latest: LatestSnapshot, moment: datetime) -> None:
        """Refuses a moment before `historyWindow`, even if the log does not reach back to it."""
        length = self.policy.history_window
        if length is not None and moment < datetime.now(UTC) - length:
            latest = await self.with_whole_log(latest)
            policy = await self.policy_from(latest, None)
            start = policy.start_version
            if start and moment < moment_of(await latest.times.of(start)):
                policy.require_version(start - 1)

    def folders(self, latest: LatestSnapshot) -> list[Folder]:
        """Gives the folders where the table's files may be: its own, then its auxiliary ones."""
        return [latest.folder, *map(self.tables.stores.folder, self.policy.auxiliary_locations)]

    async def attempt(self, work: Callable[[], Awaitable[T]], *, may_copy: bool = False) -> T:
        """Does work within the request's time, and again if the log has changed under it."""
        seconds = self.deadline.seconds(may_copy=may_copy)
        try:
            async with asyncio.timeout(seconds):
                return await self._retrying(work)
        except TimeoutError:
            raise NotReady(
                f"The table is still loading after {seconds:g} seconds. Loading goes on; try again."
            ) from None

    async def _retrying(self, work: Callable[[], Awaitable[T]]) -> T:
        is_first = True
        while True:
            try:
                return await work()
            except IndexDamaged:
                pass  # Each try finds one damaged entry, and replaces it.
            except (FileChanged, BrokenTable, VersionGone) as error:
                if not is_first:
                    raise
                if not (isinstance(error, FileChanged) or await self.delta_table.is_outdated()):
                    raise
                is_first = False
            self.delta_table.forget()

    async def _earlier(self, latest: LatestSnapshot, version: int) -> Snapshot:
        latest = await self.listed_for_range(latest, version, version)
        return self.require_readable(await latest.at(version))

    def require_readable(self, snapshot: Snapshot) -> Snapshot:
        """Gives a snapshot back, unless the policy refuses its version or does not fit it."""
        self.policy.require_readable(snapshot.version, snapshot.configuration)
        return snapshot

    async def _before_damage(self, mentioned: Sequence[At | None]) -> LatestSnapshot | None:
        """Gives a damaged log's last readable version, if the request needs nothing after it."""
        points = [at for at in mentioned if at is not None]
        if not points or len(points) < len(mentioned):
            return None
        if (last := await self.delta_table.last_readable()) is None:
            return None
        # A redaction names columns as the latest version does, which may have renamed them.
        may_be_renamed = last.configuration.mapped or last.unreadable_commits != 1
        if (self.policy.redaction or self.policy.window) and may_be_renamed:
            return None
        committed = moment_of(await last.times.of(last.version))
        is_beyond = (at > last.version if isinstance(at, int) else at > committed for at in points)
        return None if any(is_beyond) else last


def with_deadline_and_retry(
    planning: Callable[Concatenate[GrantedTable, P], Awaitable[T]],
) -> Callable[Concatenate[GrantedTable, P], Awaitable[T]]:
    """Runs a planning function through `GrantedTable.attempt`, with time for making copies."""

    @wraps(planning)
    async def attempt(table: GrantedTable, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await table.attempt(lambda: planning(table, *arguments, **options), may_copy=True)

    return attempt


def require_same_table(token_id: str, current_id: str) -> None:
    if token_id != current_id:
        raise InvalidRequest("The table has been replaced since the token was issued. Start again.")
