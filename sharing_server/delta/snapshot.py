"""A table at one version."""

from dataclasses import dataclass, replace

from sharing_server.delta.actions.file_set import FileSet, Totals
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.commit_times import CommitTimes
from sharing_server.delta.log.delta_log import DeltaLog
from sharing_server.delta.log.listing import LogListing
from sharing_server.delta.log.totals import totals_at


@dataclass(frozen=True)
class LatestSnapshot:
    """The newest version of a table, known to be readable, with the log that leads to it."""

    log: DeltaLog
    configuration: TableConfiguration

    @property
    def version(self) -> int:
        return self.log.latest

    @property
    def is_current(self) -> bool:
        """False for the last readable version of a damaged log."""
        return self.version == self.log.listing.latest

    @property
    def times(self) -> CommitTimes:
        return CommitTimes(self.log, self.configuration)

    def with_listing(self, listing: LogListing) -> "LatestSnapshot":
        return LatestSnapshot(replace(self.log, listing=listing), self.configuration)

    async def at(self, version: int) -> "Snapshot":
        """This version or an earlier one, which `Table.history` must have listed."""
        if version == self.version:
            return Snapshot(self, version, self.configuration)
        return Snapshot(self, version, await self.log.configuration(version))


@dataclass(frozen=True)
class Snapshot:
    """One version of a table: its protocol, its metadata and, once asked for, its live files."""

    latest: LatestSnapshot
    version: int
    configuration: TableConfiguration

    @property
    def is_current(self) -> bool:
        """If so, no vacuum can have taken any of its files."""
        return self.version == self.latest.version and self.latest.is_current

    async def files(self) -> FileSet:
        return await self.latest.log.files(self.version)

    async def totals(self) -> Totals:
        """Often known without loading the files."""
        return await totals_at(self.latest.log, self.version)

    async def timestamp(self) -> int:
        """When the version was committed, in milliseconds since the epoch."""
        return await self.latest.times.of(self.version)
