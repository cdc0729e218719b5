"""Tells which read a reply belongs to, so that asking again is not billed again.

A read is a version of a table under some hints, or the changes of one version. Its files are taken
as one run of bytes, and a reply is charged for the part of that run which it names. Page tokens and
refresh tokens carry the read's id, and a page token also its place in the run.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

from sharing_server.database.tables import row_id
from sharing_server.doors.sharing.file_lines import FileLines
from sharing_server.doors.sharing.query import RangeQuery, SnapshotQuery
from sharing_server.doors.sharing.request import TableRequest
from sharing_server.scan.results import RangeScan, SnapshotScan
from sharing_server.scan.spec import RangeCursor
from sharing_server.telemetry.readings import Charge
from sharing_server.tokens.keyring import note_in

_MOST_VERSIONS_APART = 1000


@dataclass(frozen=True)
class ReadPosition:
    """A read, and how many of its bytes earlier pages have named."""

    id: str
    bytes: int = 0

    @classmethod
    def in_token(cls, token: str) -> Self:
        """Gives the position that a token carries. The caller has opened it."""
        return cls(**note_in(token) or {"id": row_id(token)})

    def as_note(self) -> dict[str, Any]:
        return asdict(self)


class SnapshotBill:
    """The charges for one reply with a version's files."""

    def __init__(
        self, request: TableRequest, query: SnapshotQuery, scan: SnapshotScan, lines: FileLines
    ) -> None:
        self._lines = lines
        token = query.paging.token or query.refresh_token
        # Spark leaves the limit and its hints in SQL out when it renews URLs.
        sql = None if request.client.is_spark else query.hints.sql or None
        asked = (scan.version, scan.today, query.hints.json, sql)
        table = request.granted.grant.policy.table_id(scan.table_id)
        first = ReadPosition(row_id(table, *asked))
        self._position = ReadPosition.in_token(token) if token else first

    def start(self) -> ReadPosition:
        return ReadPosition(self._position.id)

    def next_page(self) -> ReadPosition:
        return ReadPosition(self._position.id, self._position.bytes + self._lines.size)

    def charges(self) -> list[Charge]:
        return [Charge(self._position.id, self._position.bytes, self.next_page().bytes)]


class RangeBill:
    """The charges for one reply with a range's files.

    Each version is a run of its own, as a stream's next range may overlap its last. A long range
    would take too many rows for that, and is one run from its first version.
    """

    def __init__(
        self,
        request: TableRequest,
        query: RangeQuery,
        after: RangeCursor | None,
        scan: RangeScan,
        lines: FileLines,
    ) -> None:
        self._lines, self._first_version = lines, scan.first_version
        self._is_by_version = scan.last_version - scan.first_version < _MOST_VERSIONS_APART
        token = query.paging.token
        table = request.granted.grant.policy.table_id(scan.table_id)
        first = ReadPosition(row_id(table, query.change_feed))
        self._position = ReadPosition.in_token(token) if token else first
        self._continued_version = after.version if after else None

    def next_page(self, cursor: RangeCursor) -> ReadPosition:
        if not self._is_by_version:
            return ReadPosition(self._position.id, self._position.bytes + self._lines.size)
        named = self._lines.size_by_version.get(cursor.version, 0)
        return ReadPosition(self._position.id, self._start_of(cursor.version) + named)

    def charges(self) -> list[Charge]:
        id, start = self._position.id, self._position.bytes
        if not self._is_by_version:
            return [Charge(f"{id} from {self._first_version}", start, start + self._lines.size)]
        return [
            Charge(f"{id} {version}", self._start_of(version), self._start_of(version) + size)
            for version, size in self._lines.size_by_version.items()
        ]

    def _start_of(self, version: int) -> int:
        return self._position.bytes if version == self._continued_version else 0
