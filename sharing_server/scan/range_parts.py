"""The commits that one request for a range has to read, and what they say of the whole range.

Every page of a range must start with the same lines. A short range is read whole to find those. Of
a long one, a page reads only its own commits, and goes by the configurations at the two ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.changes import VersionChange, read_changes
from sharing_server.delta.configuration import Protocol, TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import InvalidRequest
from sharing_server.policy.policy import Policy
from sharing_server.scan import ranges
from sharing_server.scan.reader import Requirements
from sharing_server.scan.spec import RangeCursor, Schemas, VersionRange

_LONGEST_RANGE_READ_WHOLE = 100
_COMMITS_AT_ONCE = 32
_MOST_COMMITS_PER_PAGE = 2000


@dataclass(frozen=True)
class WholeRange:
    """All commits of a range."""

    changes: list[VersionChange]
    first: TableConfiguration

    def requirements(self, files: FileSet) -> Requirements:
        configurations = list(dict.fromkeys(change.configuration for change in self.changes))
        return Requirements(configurations, files.has_deletion_vectors())

    def only_configuration(
        self, changes: Sequence[VersionChange], schemas: Schemas
    ) -> TableConfiguration | None:
        return ranges.only_configuration(changes, schemas)


@dataclass(frozen=True)
class PartOfRange(WholeRange):
    """The commits of one page. A refusal may thus come with a later page."""

    last: TableConfiguration

    def requirements(self, files: FileSet) -> Requirements:
        ends = Requirements(list(dict.fromkeys((self.first, self.last))))
        has_vectors = ends.may_get_deletion_vectors  # Assumed, so that all pages choose alike.
        announced = Protocol.covering(each.needed_protocol for each in ends.configurations)
        for change in self.changes:
            needed = Protocol.covering([announced, change.configuration.needed_protocol])
            is_covered = (needed.reader_version, needed.reader_features) == (
                announced.reader_version,
                announced.reader_features,
            )
            if not (is_covered and change.configuration.column_features <= ends.features):
                raise InvalidRequest(
                    f"Version {change.version} uses a feature that neither end of this range does. "
                    "Ask for the range up to it and the rest separately, or without maxFiles."
                )
        if files.has_deletion_vectors() and not has_vectors:
            raise InvalidRequest(
                "This range has deletion vectors that its protocol does not allow."
            )
        return Requirements(ends.configurations, has_vectors)

    def only_configuration(
        self, changes: Sequence[VersionChange], schemas: Schemas
    ) -> TableConfiguration | None:
        return ranges.only_configuration(changes, schemas, ends=(self.first, self.last))


async def read_part(
    latest: LatestSnapshot,
    cursor: RangeCursor,
    asked: VersionRange,
    page_size: int | None,
    policy: Policy,
) -> WholeRange:
    """Reads all commits of a range, or of a long one only those of the cursor's page."""

    async def read(first: int, last: int) -> list[VersionChange]:
        # A second remove of a file would expose rows from before the start.
        doubt = policy.start_version > 0 or policy.history_window is not None
        return await read_changes(
            latest, first, last, change_feed=asked.change_feed, doubt_removes=doubt
        )

    if page_size is None or cursor.last - cursor.first < _LONGEST_RANGE_READ_WHOLE:
        changes = await read(cursor.first, cursor.last)
        return WholeRange(changes, changes[0].configuration)

    # The cursor's own version may have been sent in full, so its files do not count.
    changes, files = [], 0
    end = min(cursor.last, cursor.version + _MOST_COMMITS_PER_PAGE)
    while (first := cursor.version + len(changes)) <= end and files <= page_size:
        count = max(2, min(_COMMITS_AT_ONCE, page_size - files + 1))
        more = await read(first, min(end, first + count - 1))
        changes += more
        files += sum(len(change.files) for change in more if change.version > cursor.version)
    ends = [await latest.configuration_at(version) for version in (cursor.first, cursor.last)]
    return PartOfRange(changes, *ends)
