"""The earlier versions that engines are shown, and the files that only those have."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import OF_THE_KEY, FileBatch, Kind
from sharing_server.delta.actions.keys import FOREIGN_MARK
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.commit import Commit
from sharing_server.delta.snapshot import LatestSnapshot, Snapshot
from sharing_server.errors import BrokenTable, Forbidden, InvalidRequest, NotFound, Unsupported
from sharing_server.rows.table_files import FileGone, find
from sharing_server.scan.decisions import may_ask_for
from sharing_server.scan.engines.files import NAME, EngineFile
from sharing_server.scan.engines.snapshots import EngineSnapshot, EngineTable
from sharing_server.scan.recent_reads import RecentReads, readable_days

MOST_VERSIONS = 500
# Twice as many, so that a read of the oldest version can outlast some commits.
_COMMITS_SEARCHED = 2 * MOST_VERSIONS
_COMMITS_AT_ONCE = 32
REFUSALS = (InvalidRequest, Unsupported, Forbidden, BrokenTable)
"""The errors which say that a table or a version is not to be had, however often it is tried."""


@dataclass(frozen=True)
class Version:
    """One entry of a table's history."""

    number: int
    timestamp: int
    configuration: TableConfiguration
    """The version's protocol and metadata, as the recipient sees them."""


@dataclass(frozen=True)
class _History:
    versions: list[Version]

    @property
    def nbytes(self) -> int:
        return 200 * len(self.versions)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


async def history_of(snapshot: EngineSnapshot, most: int = MOST_VERSIONS) -> list[Version]:
    """Gives the unbroken run of versions that ends with this one, as far as they can be served."""
    table, last = snapshot.table.granted, snapshot.version
    own = Version(last, await snapshot.timestamp(), snapshot.configuration)
    first, latest = max(last - most + 1, table.policy.start_version), snapshot._snapshot.latest
    if not table.policy.history_shared or first >= last:
        return [own]
    first = max(first, (await table.policy_from(latest, first)).start_version)

    async def gather() -> _History:
        versions: list[Version] = []
        shown: dict[tuple[TableConfiguration, int], TableConfiguration] = {}
        listed = await table.listed_between(latest, first, last)
        numbers = range(max(first, listed.unbroken_from(last)), last)
        with suppress(*REFUSALS):  # At once, where the versions would read them one by one.
            await listed.commits(numbers)
        earlier: Snapshot | None = None
        for number in numbers:
            try:
                before, earlier = earlier, None
                earlier = await (before.following() if before else listed.at(number))
                table.require_readable(earlier)
                release = table.policy.column_changes.last_release_until(number)
                source = earlier.configuration, release
                if source not in shown:
                    shown[source] = (await snapshot.table.of(earlier, None)).configuration
                versions.append(Version(number, await earlier.timestamp(), shown[source]))
            except REFUSALS:
                versions = []
        return _History(versions)

    return [*(await snapshot.cached(("history", first, last), gather)).versions, own]


async def first_unvacuumed(snapshot: EngineSnapshot, first: int) -> int:
    """Finds the earliest version from `first` to this one that still has its files.

    A vacuum takes the files that were removed first, so a few of them tell.
    """
    table, latest = snapshot.table.granted, snapshot._snapshot.latest
    listed = await table.listed_between(latest, first, snapshot.version)
    versions = range(first + 1, snapshot.version + 1)
    commits = await listed.commits(versions)
    dropped = await threads.compute(lambda: [*map(_a_dropped_key, commits)])
    removals = [(version, key) for version, key in zip(versions, dropped, strict=True) if key]
    low, high = 0, len(removals)
    while low < high:
        middle = (low + high) // 2
        version, key = removals[middle]
        try:
            await find(key, table.folders(latest))
            high = middle
        except FileGone:
            first, low = version, middle + 1
    return first


async def file_named(table: EngineTable, name: str, uuid: str | None = None) -> EngineFile:
    """Finds the file behind a name, if some version that the recipient may have holds it."""
    recent = await RecentReads.of(table.granted)
    if found := recent.found.get((table.reader.engine, name, uuid)):
        return found
    latest = await table.granted.latest_snapshot()
    if (parts := NAME.fullmatch(name)) and uuid in (None, table.folder_of(latest.configuration)):
        found = await _in_version(table, latest, latest.version, name)
        found = found or await _in_history(table, latest, name, bytes.fromhex(parts[1]))
    if found is None:
        raise NotFound("This table has no such file, or no longer. Load the table again.")
    recent.found[table.reader.engine, name, uuid] = found
    return found


async def _in_version(
    table: EngineTable, latest: LatestSnapshot, version: int, name: str
) -> EngineFile | None:
    table.granted.require_url_access()
    snapshot = await table.granted.snapshot_at(latest, version)
    for day in readable_days(table.granted, table.reader.keys_issued_seconds):
        planned = await table.of(snapshot, day)
        files = await planned.files()
        if found := await files.find(name):
            return replace(found, version=version)
    return None


async def _in_history(
    table: EngineTable, latest: LatestSnapshot, name: str, digest: bytes
) -> EngineFile | None:
    """Looks for a name in the earlier versions that the recipient may have.

    A name can have gone only with a commit that names its original, changes the schema, or
    releases a column.
    """
    granted, oldest = table.granted, max(0, latest.version - _COMMITS_SEARCHED)
    if granted.policy.history_shared:
        latest = await granted.listed_between(latest, oldest, latest.version)
    for end in range(latest.version, oldest, -_COMMITS_AT_ONCE):
        span = range(end, max(oldest, end - _COMMITS_AT_ONCE), -1)
        versions = [
            v
            for v in span
            if v in latest.commit_versions
            and await may_ask_for(granted, latest, v - 1, table.reader)
        ]
        commits = await latest.commits(versions)
        hits = await threads.compute(lambda: [_concerns(c, digest) for c in commits])  # noqa: B023
        releases = granted.policy.column_changes.versions
        for version in (v for v, hit in zip(versions, hits, strict=True) if hit or v in releases):
            with suppress(InvalidRequest, Unsupported, Forbidden):
                if found := await _in_version(table, latest, version - 1, name):
                    return found
        if len(versions) < len(span):
            break
    return None


def _concerns(commit: Commit, digest: bytes) -> bool:
    def names_it(batch: FileBatch) -> bool:
        starts = pc.starts_with(batch.digests(OF_THE_KEY).cast(pa.binary()), digest)
        return bool(pc.and_(starts, batch.is_kind(Kind.REMOVE)).true_count)

    return commit.metadata is not None or any(map(names_it, filter(len, commit.files.batches)))


def _a_dropped_key(commit: Commit) -> str | None:
    """Gives a key that the commit removes for good, and not to change its deletion vector."""
    files = commit.files
    kept = files["key"].filter(files.is_kind(Kind.ADD))
    dropped = files["key"].filter(
        pc.and_not(files.is_kind(Kind.REMOVE), pc.is_in(files["key"], kept))
    )
    dropped = dropped.filter(pc.invert(pc.match_substring(dropped, FOREIGN_MARK)))
    return str(dropped[0].as_py()) if len(dropped) else None
