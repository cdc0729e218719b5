"""Marks how far a webhook or a destination has got with a table, and plans that version again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256

from sharing_server.access.recipient import Grant
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.errors import BrokenTable, InvalidRequest
from sharing_server.policy import window
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.own_changes import might_have_changed
from sharing_server.scan.planner import plan_snapshot
from sharing_server.scan.reader import OWN_READER
from sharing_server.scan.results import SnapshotScan
from sharing_server.scan.spec import FixedVersions, ScanSpec, SnapshotCursor
from sharing_server.scan.verdicts import Verdict, quick_verdict
from sharing_server.shares.share import SharedTable


@dataclass(frozen=True)
class VersionMark:
    """All that decides which rows a recipient sees of a table."""

    table: str
    """The table's id in the log."""
    shown_id: str
    """An id that changes with the recipient's policy, even where the id that it is told stays."""
    location: str
    """A digest of the table's location, which for a view changes with its SQL."""
    version: int
    today: str | None
    """The date that the table's window goes by, if it has one."""

    def is_under(self, grant: Grant) -> bool:
        """Whether a grant has the policy and the location under which this was made."""
        return (self.shown_id, self.location) == _terms(grant, self.table)

    def follows(self, earlier: "VersionMark") -> bool:
        """Whether this is the same table as another mark's, under one policy, and no older."""
        is_same = (self.shown_id, self.location) == (earlier.shown_id, earlier.location)
        return is_same and self.version >= earlier.version


async def latest_mark(grant: Grant, tables: TableRegistry, staleness: float) -> VersionMark:
    """Gives the mark of the latest version. It is quick, as thousands of jobs ask every second."""
    latest = await tables.at(grant.table.location).latest_snapshot(staleness)
    grant.policy.require_readable(latest.version, latest.configuration)
    id, today = latest.configuration.id, window.today() if grant.policy.window else None
    return VersionMark(id, *_terms(grant, id), latest.version, today.isoformat() if today else None)


def _terms(grant: Grant, logged_id: str) -> tuple[str, str]:
    """Gives a mark's `shown_id` and `location`."""
    shown_id = grant.policy.table_id(logged_id)
    if changes := grant.policy.column_changes.digest:  # Releases, their masks, and renames.
        shown_id = _digest(shown_id + changes)
    return shown_id, _digest(str(grant.table.location))


def _digest(text: str) -> str:
    return sha256(ascii(text).encode()).hexdigest()[:32]


async def time_of(table: GrantedTable, mark: VersionMark) -> int:
    """Gives when a mark's version was committed, in milliseconds since the epoch."""

    async def find() -> int:
        latest = await table.delta_table.latest_snapshot(table.settings.watch_interval_seconds)
        return await latest.times.of(min(mark.version, latest.version))

    return await table.attempt(find)


async def plan_mark(table: GrantedTable, mark: VersionMark) -> SnapshotScan:
    """Plans the version of a mark for this server to read, whether or not history is shared.

    So the mark must be the latest, or that of rows which the recipient has been given.
    """
    spec = ScanSpec(fixed=FixedVersions(mark.table, mark.version, mark.version))
    if mark.today:
        spec = ScanSpec(after=SnapshotCursor(mark.table, mark.version, today=mark.today))
    return await plan_snapshot(table, spec, OWN_READER)


async def wait_past_mark(
    tables: TableRegistry,
    table: SharedTable,
    mark: VersionMark,
    interval: float,
    is_called_off: Callable[[], bool],
) -> None:
    """Waits until a table is no longer at a mark's version, or cannot be read."""
    latest = await tables.at(table.location).latest_snapshot(interval)
    if (latest.configuration.id, latest.version) == (mark.table, mark.version):
        watcher = tables.watcher(table.location)
        await watcher.wait_past(latest, mark.version, interval, is_called_off)


async def verdict_on(table: GrantedTable, earlier: VersionMark, mark: VersionMark) -> Verdict:
    """Says what the commits between two marks did to the recipient's rows, if that is quickly told.

    It makes the copies of those commits. None of them goes out, so history need not be shared.
    """
    if table.policy.window or not earlier.version < mark.version:  # Ranges know no window.
        return Verdict.UNKNOWN
    if any(earlier.version < each <= mark.version for each in table.policy.column_changes.versions):
        return Verdict.UNKNOWN  # Anybody's commit can release a column.
    if not table.policy.history_shared or table.policy.history_window:
        policy = replace(table.grant.policy, history_shared=True, history_window=None)
        table = replace(table, grant=replace(table.grant, policy=policy))
    versions = FixedVersions(mark.table, earlier.version + 1, mark.version)
    with suppress(InvalidRequest, BrokenTable):  # The commits, or files they remove, may be gone.
        verdict = await table.attempt(lambda: quick_verdict(table, versions), may_copy=True)
        if verdict is not Verdict.UNKNOWN:
            return verdict
    has_changed = await might_have_changed(table, versions, OWN_READER)
    return Verdict.UNKNOWN if has_changed else Verdict.NOTHING
