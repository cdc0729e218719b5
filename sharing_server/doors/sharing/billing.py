"""Tells which read a reply belongs to, so that asking again is not billed again.

A read has an id, which its page tokens, refresh tokens and query id carry. Its files are taken as
one run of bytes, and a reply is charged for the part of that run which it names.
"""

from dataclasses import asdict, dataclass
from hashlib import sha256
from typing import Any, Self
from uuid import uuid4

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
        return cls(**note_in(token) or {"id": digest_of(token)})

    def as_note(self) -> dict[str, Any]:
        return asdict(self)


class SnapshotBill:
    """The charges for one reply with a version's files."""

    def __init__(
        self, request: TableRequest, query: SnapshotQuery, scan: SnapshotScan, lines: FileLines
    ) -> None:
        self._lines = lines
        token = query.paging.token or query.refresh_token
        reader = _reader(request, names_versions=query.at is not None)
        gives_a_token = scan.next_page or query.wants_refresh_token
        self._may_repeat = bool(token or reader or gives_a_token)
        # Spark leaves the limit and its hints in SQL out when it renews URLs.
        sql = None if request.client.is_spark else query.hints.sql or None
        asked = (scan.version, scan.today, query.hints.json, sql)
        table = request.granted.grant.policy.table_id(scan.table_id)
        first = ReadPosition(digest_of(reader or uuid4().hex, table, *asked))
        self._position = ReadPosition.in_token(token) if token else first

    def start(self) -> ReadPosition:
        return ReadPosition(self._position.id)

    def next_page(self) -> ReadPosition:
        return ReadPosition(self._position.id, self._position.bytes + self._lines.size)

    def charges(self) -> list[Charge]:
        key = self._position.id if self._may_repeat else None
        return [Charge(key, self._position.bytes, self.next_page().bytes)]


class RangeBill:
    """The charges for one reply with a range's files.

    Each version is a run of its own, as a stream's next range may overlap its last.
    """

    def __init__(
        self,
        request: TableRequest,
        query: RangeQuery,
        after: RangeCursor | None,
        scan: RangeScan,
        lines: FileLines,
    ) -> None:
        self._lines, self._versions = lines, (scan.first_version, scan.last_version)
        token, reader = query.paging.token, _reader(request, names_versions=True)
        self._may_repeat = bool(reader or token or query.paging.max_files)
        is_short = scan.last_version - scan.first_version < _MOST_VERSIONS_APART
        self._is_by_version = is_short and self._may_repeat
        table = request.granted.grant.policy.table_id(scan.table_id)
        first = ReadPosition(digest_of(reader or uuid4().hex, table, query.change_feed))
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
            key = f"{id} {self._versions}" if self._may_repeat else None
            return [Charge(key, start, start + self._lines.size)]
        return [
            Charge(f"{id} {version}", self._start_of(version), self._start_of(version) + size)
            for version, size in self._lines.size_by_version.items()
        ]

    def _start_of(self, version: int) -> int:
        return self._position.bytes if version == self._continued_version else 0


def digest_of(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:24]


def _reader(request: TableRequest, *, names_versions: bool) -> str | None:
    """Gives what all requests of one read have in common, or None if this one stands alone.

    Where a client names its versions it has no refresh token, and renews URLs by the same request.
    The Python client never renews any, so with it that is another read.
    """
    if request.client.read_id:
        return f"read {request.client.read_id}"
    if names_versions and not request.client.is_python:
        return "any read of these versions"
    return request.query_key and f"query {request.query_key}"
