"""When each version was committed, and which version a moment belongs to.

A commit's time is its in-commit timestamp if it has one. Otherwise it is its log file's time,
raised where needed to stay ahead of the commits before it.
"""

from datetime import UTC, datetime, timedelta
from functools import cached_property

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.delta_log import DeltaLog
from sharing_server.errors import InvalidRequest, VersionGone

LOOK_BACK = 100
"""How many earlier commits can raise a commit's time. The reference server uses the same."""
_LOOK_AHEAD = 10
"""How many later commits are asked for the time, where one does not note its own."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment_of(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


def iso(moment: datetime) -> str:
    """Writes a moment that is in UTC as ISO 8601, in milliseconds."""
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class CommitTimes:
    """Converts between a log's versions and their commit times."""

    def __init__(self, log: DeltaLog, latest: TableConfiguration) -> None:
        self._log = log
        self._stamped = "inCommitTimestamp" in latest.protocol.writer_features
        self._stamped_since = latest.properties.get("delta.inCommitTimestampEnablementVersion")

    async def of(self, version: int) -> int:
        """Gives a version's commit time, in milliseconds since the epoch."""
        listing = self._log.listing
        if self._stamped and version in listing.commits:
            commit = await self._log.commit(listing.commits[version])
            if commit.in_commit_timestamp is not None:
                return commit.in_commit_timestamp
        own = listing.file_at(version) or listing.commit(version)
        earlier = (
            listing.commits[version - back].modified_ms + back
            for back in range(1, LOOK_BACK + 1)
            if version - back in listing.commits
        )
        return max((own.modified_ms, *earlier))

    async def earliest_of(self, version: int) -> int:
        """Gives a time by which a version is known to have been committed.

        Copying a table makes its files' times new, so this also goes by what the writer noted.
        """
        committed, listed = await self.of(version), self._log.listing.commits
        for later in range(version, min(version + _LOOK_AHEAD, self._log.latest) + 1):
            commit = await self._log.commit(listed[later]) if later in listed else None
            if commit and (noted := commit.in_commit_timestamp or commit.written_at):
                return min(committed, noted)
        return committed

    async def first_from(self, moment: datetime) -> int:
        """Finds the first version committed at or after a moment."""
        versions = await self._candidates(moment)
        version = await self._first_where(versions, moment, inclusive=True)
        if version > self._log.latest:
            raise await self.after_latest(moment)
        if version == self._earliest > 0 and await self._moment(version) > moment:
            # Commits that were cleaned up may fall after the moment too, and would be skipped.
            raise await self._before_earliest(moment)
        return version

    async def last_until(self, moment: datetime) -> int:
        """Finds the last version committed at or before a moment."""
        if (version := await self._first_after(moment) - 1) < self._earliest:
            raise await self._before_earliest(moment)
        return version

    async def in_force_since(self, moment: datetime) -> int:
        """Finds the earliest readable version that was the latest at some time since a moment."""
        low, high = await self._first_after(moment), self._log.latest + 1
        while low < high:
            middle = (low + high) // 2
            if moment_of(await self.earliest_of(middle)) > moment:
                high = middle
            else:
                low = middle + 1
        return max(self._earliest, low - 1)

    async def after_latest(self, moment: datetime) -> InvalidRequest:
        """Gives the error for a moment that is after the latest commit."""
        latest = self._log.latest
        return InvalidRequest(
            f"{iso(moment)} is after the table's latest version, {latest}, which was committed "
            f"at {iso(await self._moment(latest))}. Use that time or an earlier one."
        )

    @cached_property
    def _earliest(self) -> int:
        return self._log.listing.unbroken_from(self._log.latest)

    async def _candidates(self, moment: datetime) -> range:
        """Gives the versions to search for a moment.

        File times and in-commit timestamps need not be in order with each other, so only one side
        of the switch is searched (Delta protocol, "In-Commit Timestamps").
        """
        versions = range(self._earliest, self._log.latest + 1)
        since = str(self._stamped_since)
        if not (self._stamped and since.isdecimal() and int(since) in versions):
            return versions
        if moment >= await self._moment(int(since)):
            return range(int(since), versions.stop)
        return range(versions.start, int(since))

    async def _first_after(self, moment: datetime) -> int:
        return await self._first_where(await self._candidates(moment), moment, inclusive=False)

    async def _first_where(self, versions: range, moment: datetime, *, inclusive: bool) -> int:
        low, high = versions.start, versions.stop
        while low < high:
            middle = (low + high) // 2
            committed = await self._moment(middle)
            if committed > moment or (inclusive and committed == moment):
                high = middle
            else:
                low = middle + 1
        return low

    async def _moment(self, version: int) -> datetime:
        return moment_of(await self.of(version))

    async def _before_earliest(self, moment: datetime) -> InvalidRequest:
        kind = VersionGone if self._earliest else InvalidRequest
        return kind(
            f"{iso(moment)} is before the table's history. The earliest usable version is "
            f"{self._earliest}, committed at {iso(await self._moment(self._earliest))}."
        )
