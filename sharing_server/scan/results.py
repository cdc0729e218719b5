"""What planning gives. All that could be refused has been checked by then."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch, Totals
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import Protocol, TableConfiguration
from sharing_server.delta.statistics.visible_stats import with_visible_stats
from sharing_server.scan.id_order import IdOrder
from sharing_server.scan.range_pages import RangePage
from sharing_server.scan.reader import Requirements
from sharing_server.scan.spec import RangeCursor, SnapshotCursor
from sharing_server.storage.folder import Folder


@dataclass(frozen=True)
class TableDescription:
    """One version of a table as a recipient sees it, without its files."""

    version: int
    configuration: TableConfiguration
    requirements: Requirements
    totals: Totals | None
    """The number and size of the files.

    None if only copies could tell, and there are too many to make for that alone.
    """


@dataclass(frozen=True)
class Scan:
    """Files that a recipient may have, from `SnapshotScan.files` or `RangeScan.files`.

    Those give batches and may block, so read them in a thread.
    """

    table_id: str
    """The table's id in the log.

    `Policy.table_id` makes of it the id that the recipient is told.
    """
    requirements: Requirements
    ids: IdOrder
    folders: Sequence[Folder]
    """Where the files are: the table's folder, its auxiliary ones, and then any of copies."""
    recipe: str
    """How another replica can make this scan's copies, if it keeps its own. See `recipes.py`."""


@dataclass(frozen=True)
class SnapshotScan(Scan):
    """The files of one version, or one page of them."""

    version: int
    timestamp: int | None
    """When the version was committed, if the spec named a version or a moment."""
    configuration: TableConfiguration
    """The protocol and metadata that the recipient sees, and that the files follow."""
    next_page: SnapshotCursor | None
    today: str | None
    """The date that the table's window goes by, if it has one."""
    _totals: Totals | None
    _selected: FileSet
    _files: FileSet

    def files(self) -> Iterator[MaskedBatch]:
        """Yields the files, with statistics of only the columns that the recipient sees."""
        for part in self._files:
            # A batch remembers what is derived from it, so one that is mostly wanted stays whole.
            if len(part) < len(part.batch) // 2:
                part = MaskedBatch(FileBatch(part.pick(part.batch.rows)))
            yield MaskedBatch(with_visible_stats(part.batch, self.configuration.schema), part.mask)

    def totals(self) -> Totals | None:
        """Gives the totals of all that the recipient may see of the version, whatever the hints.

        None if that would take copies which the scan itself does not need.
        """
        return self._totals

    def fingerprint(self) -> str:
        """Identifies this page's files, for an `EarlierScan`. May block."""
        return self.ids.fingerprint(self._selected)


@dataclass(frozen=True)
class RangeBatch:
    """File actions of one or more versions, with `version` and `timestamp` columns."""

    files: FileBatch
    version: int
    """The first of its versions, and the only one that can change the protocol or the metadata."""
    configuration: TableConfiguration
    """The protocol and metadata that the recipient sees, and that the files follow."""
    new_protocol: Protocol | None
    has_new_metadata: bool


@dataclass(frozen=True)
class RangeScan(Scan):
    """The file actions of a range of versions, or one page of them, by version and id."""

    first_version: int
    last_version: int
    configuration: TableConfiguration
    """The configuration to start reading the range with, as the recipient sees it."""
    first_protocol: Protocol
    _protocols: Sequence[Protocol]
    """The protocol of each of the changes."""
    has_one_schema: bool
    """Whether the whole range is to be read under its last schema."""
    _changes: Sequence[VersionChange]
    _page: RangePage

    def files(self, *, restating_metadata: bool = False) -> Iterator[RangeBatch]:
        """Yields the page's file actions in batches.

        With `restating_metadata`, each version is a batch that counts as changing the metadata.
        """
        changes = self._changes
        if restating_metadata and not self.has_one_schema:
            changes = [replace(change, changes_metadata=True) for change in changes]
        for change, is_new, files in self._page.runs(changes):
            protocol = self._protocols[change.version - changes[0].version]
            yield RangeBatch(
                with_visible_stats(files, change.configuration.schema),
                change.version,
                change.configuration,
                protocol if is_new and change.changes_protocol else None,
                is_new and change.changes_metadata and not self.has_one_schema,
            )

    @property
    def next_page(self) -> RangeCursor | None:
        """Where the next page starts. It is known once `files` has been read to its end."""
        return self._page.following
