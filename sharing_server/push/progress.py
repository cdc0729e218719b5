"""What the job of a webhook or a destination stores. Times are seconds since the epoch."""

from dataclasses import dataclass, field
from typing import Self

from sharing_server.access.recipient import Grant
from sharing_server.database.job_records import Progress
from sharing_server.scan.marks import VersionMark
from sharing_server.waits import is_waiting

_FORMAT_VERSION = 1
VISIT_SECONDS = 24 * 3600
"""The longest time between two looks at a destination's store."""


@dataclass
class Failures:
    """The tries that have failed since one succeeded."""

    count: int = 0
    since: float = 0
    retry_at: float = 0

    def backoff_seconds(self, longest: float) -> float:
        """Gives the longest time between the last of them and the next try."""
        return min(longest, 2.0 ** min(self.count - 1, 20))

    def are_backing_off(self, longest: float) -> bool:
        return is_waiting(self.retry_at, self.backoff_seconds(longest))


@dataclass
class TableProgress:
    """How far one table has got."""

    mark: VersionMark | None = None
    """The last version that was told of or delivered, or that had nothing for the recipient."""
    files: str | None = None
    """For a destination, the fingerprint of the files that the recipient had then."""
    visit_at: float | None = None
    """For a destination, when its store must be looked at, even if the table stays as it is."""
    failures: Failures = field(default_factory=Failures)
    error: str | None = None
    """Why the table is held up, in words that the recipient may see."""
    error_detail: str = ""
    """What only the provider is told of that."""

    @property
    def needs_visit(self) -> bool:
        return self.visit_at is not None and not is_waiting(self.visit_at, VISIT_SECONDS)


@dataclass
class PushProgress:
    """How far a webhook or a destination has got."""

    place: str
    """A digest of where it sends to. At another place it starts afresh."""
    tables: dict[str, TableProgress] = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)
    """Those of the receiver or the store, which hold up all tables."""
    definition: str = ""
    """The job's definition when it last ran. Another one is tried at once."""
    is_off: bool = False
    warned: str = ""
    """The last warning of a secret's end that was delivered."""
    round_at: float = 0
    """When it last began to go through all tables."""
    sent_at: float | None = None
    sent: int = 0
    """The number of calls or deliveries that have succeeded."""
    sent_bytes: int = 0
    error: str | None = None
    """The last failure, in words that the recipient may see."""
    error_at: float | None = None

    @classmethod
    def read(cls, stored: Progress | None, place: str) -> Self:
        """Reads stored progress. It starts afresh from any that is of another place or format."""
        if not stored or stored["format"] != _FORMAT_VERSION or stored["place"] != place:
            return cls(place)
        values = {key: value for key, value in stored.items() if key != "format"}
        tables = {name: _table(each) for name, each in values["tables"].items()}
        values["tables"], values["failures"] = tables, Failures(**values["failures"])
        return cls(**values)

    def all_failures(self) -> list[Failures]:
        return [self.failures, *(each.failures for each in self.tables.values())]

    def of(self, grant: Grant) -> TableProgress:
        return self.tables[str(grant.table).lower()]

    def as_stored(self) -> Progress:
        tables = {
            name: vars(each) | {"mark": each.mark and vars(each.mark), **_failures(each.failures)}
            for name, each in self.tables.items()
        }
        return vars(self) | {"format": _FORMAT_VERSION, "tables": tables} | _failures(self.failures)


def _failures(failures: Failures) -> dict[str, object]:
    return {"failures": vars(failures)}


def _table(stored: Progress) -> TableProgress:
    mark = VersionMark(**stored["mark"]) if stored["mark"] else None
    return TableProgress(**{**stored, "mark": mark, "failures": Failures(**stored["failures"])})
