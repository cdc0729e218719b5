"""What a scan is asked for, as plain values. None of them says anything about access."""

from dataclasses import dataclass, field
from datetime import date, datetime
from enum import Enum, auto
from typing import Self

from sharing_server.delta.skipping.predicate import Predicate

At = int | datetime
"""A version, or a moment that stands for one."""


class Schemas(Enum):
    """Under which schema the files of a range are to be read."""

    EACH = auto()
    """Each file under the schema of its own version. The reader is told of each change."""
    LAST = auto()
    """All files under the last version's schema.

    The scan is refused if older ones do not fit it.
    """
    LAST_IF_CHANGED = auto()
    """`LAST` if the schema changes in the range, and otherwise `EACH`.

    It is for a reader that can follow changes of the metadata, but not of the schema.
    """


@dataclass(frozen=True)
class VersionRange:
    """The commits from a start to an end, both included. Without an end, to the latest."""

    start: At
    end: At | None = None
    change_feed: bool = False
    """Whether a commit's change files take the place of its adds and removes."""
    schemas: Schemas = Schemas.EACH


@dataclass(frozen=True)
class SnapshotCursor:
    """Where the next page of a snapshot starts. It holds ids, so any replica can go on from it."""

    table: str
    version: int
    after: str = ""
    until: str | None = None
    """The id at which the limit was met."""
    hinted: bool = True
    """Whether the first page applied the predicate. If it did not, the others must not either."""
    today: str | None = None
    """The first page's date, for a table with a window, so that midnight moves no row."""


@dataclass(frozen=True)
class RangeCursor:
    """Where the next page of a range starts: after this version and file id."""

    table: str
    first: int
    last: int
    version: int
    after: str = ""

    @classmethod
    def at_start_of(cls, versions: "FixedVersions") -> Self:
        return cls(versions.table, versions.first, versions.last, version=versions.first)


@dataclass(frozen=True)
class EarlierScan:
    """A snapshot scan whose files are wanted again, because their URLs are about to expire."""

    table: str
    version: int
    files: str | None
    """The fingerprint of its files; None if it had more than one page."""
    today: str | None = field(default=None, kw_only=True)
    """The scan's date, for a table with a window, so that midnight moves no row."""


@dataclass(frozen=True)
class FixedVersions:
    """The versions that a spec's `at` stood for when it was first asked. For a snapshot, one."""

    table: str
    first: int
    last: int


@dataclass(frozen=True)
class ScanSpec:
    """Which files of a table are wanted.

    The predicates and the limit are hints: they narrow a snapshot only as far as is provably safe,
    and a range not at all. `after`, `refresh_of` and `fixed` name a version even where history is
    not shared, so a door may take them only from `scan` or from a token that it has sealed.
    """

    at: At | VersionRange | None = None
    """The version, moment or range to read. None for the latest version."""
    predicate: Predicate | None = None
    partition_predicate: Predicate | None = None
    """One more predicate, which is held against partition values alone."""
    limit: int | None = None
    """The number of rows that is enough."""
    page_size: int | None = None
    after: SnapshotCursor | RangeCursor | None = None
    refresh_of: EarlierScan | None = None
    fixed: FixedVersions | None = None

    @property
    def narrows(self) -> bool:
        """Whether the spec may select fewer than all of a version's files."""
        hints = (self.predicate, self.partition_predicate, self.limit, self.page_size, self.after)
        return any(each is not None for each in hints)

    @property
    def window_date(self) -> date | None:
        """The day that a table's window went by in the scan that this one goes on from."""
        earlier = self.after or self.refresh_of
        today = earlier.today if isinstance(earlier, SnapshotCursor | EarlierScan) else None
        return date.fromisoformat(today) if today else None
