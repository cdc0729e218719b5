"""Where a scan's files come from: the table itself, or the copies of `copy_sources.py`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from sharing_server.delta.actions.file_set import FileSet, Totals
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import Requirements
from sharing_server.scan.renaming import with_shown_names
from sharing_server.storage.folder import Folder


@dataclass(frozen=True)
class Candidates:
    """A snapshot's files, for hints and pages to choose among."""

    files: FileSet
    configuration: TableConfiguration
    """The configuration that the files' statistics and partition values follow."""
    are_ready: bool = True
    """Whether all the files exist. Otherwise some stand for copies that are yet to be made."""
    are_all: bool = True
    """Whether these are all of the snapshot's files, and not only those one scan could select."""

    def totals(self) -> Totals | None:
        return self.files.totals() if self.are_all else None


@dataclass(frozen=True)
class Source(ABC):
    """The origin of a scan's files, and of the metadata that they are to be read under."""

    table: GrantedTable
    latest: LatestSnapshot
    requirements: Requirements
    """What a reader needs for the files that this source gives."""

    @property
    def folders(self) -> list[Folder]:
        return self.table.folders(self.latest)

    def at(self, version: int) -> Self:
        """Gives the source of one version, which has the columns that were released by then."""
        return self

    def shown(self, configuration: TableConfiguration) -> TableConfiguration:
        """Gives a version's protocol and metadata as the recipient sees them."""
        if renames := self.table.policy.column_changes.renames:
            return with_shown_names(configuration, self.latest.configuration, renames)
        return configuration

    @abstractmethod
    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        """Gives what stands for a snapshot's originals while hints and pages choose among them."""

    @abstractmethod
    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        """Turns candidates that were not ready into files that exist."""

    @abstractmethod
    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        """Gives the same changes, with files and configurations as the recipient gets them."""


@dataclass(frozen=True)
class Originals(Source):
    """A source of files and metadata as the log has them."""

    async def candidates(self, files: FileSet, configuration: TableConfiguration) -> Candidates:
        return Candidates(files, self.shown(configuration))

    async def ready(self, files: FileSet, configuration: TableConfiguration) -> FileSet:
        return files

    async def of_changes(
        self, changes: list[VersionChange], *, change_feed: bool
    ) -> list[VersionChange]:
        return [replace(each, configuration=self.shown(each.configuration)) for each in changes]
