"""A table at one version."""

from collections.abc import Callable, Collection, Coroutine, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sharing_server.cache import Cacheable
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, Totals
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.index.footers import FooterIndex
from sharing_server.delta.log.commit import Commit
from sharing_server.delta.log.commit_times import CommitTimes
from sharing_server.delta.log.delta_log import DeltaLog
from sharing_server.delta.log.listing import LogListing
from sharing_server.delta.log.schema_history import configurations_between
from sharing_server.delta.log.totals import totals_at
from sharing_server.storage.folder import Folder

T = TypeVar("T", bound=Cacheable)


@dataclass(frozen=True)
class LatestSnapshot:
    """The newest version of a table, known to be readable, and the way to its earlier versions.

    It knows only the commits that are listed. `Table.history` gives one that reaches further back.
    """

    log: DeltaLog
    """The table's log, for this package alone. Others ask the snapshot."""
    configuration: TableConfiguration

    @property
    def version(self) -> int:
        return self.log.latest

    @property
    def is_current(self) -> bool:
        """Whether this is the log's last version, and not a damaged log's last readable one."""
        return self.version == self.log.listing.latest

    @property
    def times(self) -> CommitTimes:
        return CommitTimes(self.log, self.configuration)

    @property
    def folder(self) -> Folder:
        return self.log.folder

    @property
    def generation(self) -> Hashable:
        """A key that changes when the table is replaced, or its log has to be read anew."""
        return self.log.generation

    @property
    def commit_versions(self) -> Collection[int]:
        """The versions whose commits are listed."""
        return self.log.listing.commits.keys()

    @property
    def unreadable_commits(self) -> int:
        """How many versions of a damaged log come after this one."""
        return (self.log.listing.latest or 0) - self.version

    @property
    def checkpoint_version(self) -> int:
        """The version of the last checkpoint, or 0 if there is none."""
        checkpoint = self.log.listing.checkpoint_for(self.version)
        return checkpoint.version if checkpoint else 0

    def unbroken_from(self, version: int) -> int:
        """Gives the first of the listed versions that lead to one without a gap."""
        return self.log.listing.unbroken_from(version)

    async def commits(self, versions: Iterable[int]) -> list[Commit]:
        """Reads the commits of some versions, side by side."""
        return await self.log.commits([self.log.listing.commit(each) for each in versions])

    async def commit(self, version: int) -> Commit:
        return await self.log.commit(self.log.listing.commit(version))

    async def configuration_at(self, version: int) -> TableConfiguration:
        """Reads the protocol and metadata of a version, as the log has them."""
        return await self.log.configuration(version)

    async def configurations_between(self, first: int, last: int) -> list[TableConfiguration]:
        """Finds one configuration for each schema that some versions have."""
        return await configurations_between(self.log, first, last)

    async def files(self) -> FileSet:
        return await self.log.files(self.version)

    async def cached(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Gives what has been derived from this log under a key, making it once if need be."""
        return await self.log.cache.get((self.generation, key), make)

    async def footer_index(self, question: Hashable) -> FooterIndex:
        """Gives what is known of the data files' footers, for a question with a lasting `repr`."""

        async def opened() -> FooterIndex:
            return self.log.cache.index.footers(self.folder.location, question)

        return await self.cached((FooterIndex, question), opened)

    def spilled(self, batch: FileBatch) -> FileBatch:
        """Moves a batch out of memory, for as long as what this gives is used. Blocks."""
        return self.log.cache.index.spilled(batch)

    def with_configuration(self, configuration: TableConfiguration) -> "LatestSnapshot":
        return LatestSnapshot(self.log, configuration)

    def with_listing(self, listing: LogListing) -> "LatestSnapshot":
        return LatestSnapshot(replace(self.log, listing=listing), self.configuration)

    async def at(self, version: int) -> "Snapshot":
        """Gives this version or an earlier one, which `Table.history` must have listed."""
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
        """Whether this is the log's last version, of which no vacuum can have taken any file."""
        return self.version == self.latest.version and self.latest.is_current

    async def files(self) -> FileSet:
        return await self.latest.log.files(self.version)

    async def totals(self) -> Totals:
        """Gives the number and size of the live files, often without loading them."""
        return await totals_at(self.latest.log, self.version)

    async def timestamp(self) -> int:
        """Gives the version's commit time, in milliseconds since the epoch."""
        return await self.latest.times.of(self.version)

    async def following(self) -> "Snapshot":
        """Gives the next version, from its commit alone where that will do."""
        version = self.version + 1
        commit = await self.latest.commit(version)
        if version == self.latest.version or commit.lacks_schema:
            return await self.latest.at(version)
        configuration = self.configuration.updated(commit.protocol, commit.metadata, version)
        return Snapshot(self.latest, version, configuration)
