"""Notices a table that was rolled back, and has reached a consumer's offset again by other commits.

Version numbers cannot show that, but file ids can. So a consumer keeps a digest of the last files
that it was given, and asks for the same versions again before it goes on.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from sharing_server.errors import FollowError
from sharing_server.follow.definition import Definition
from sharing_server.follow.faults import Refused
from sharing_server.follow.pieces import Piece, Pieces
from sharing_server.follow.remote import VERSIONS_PER_REQUEST, Remote
from sharing_server.follow.windows import VersionWindow, WindowRoute

_VERSIONS_SEARCHED_FOR_FILES = 5
_REST_PER_LOOK = 100  # The version may have a million files.
_DIGEST_BYTES = 7  # It must fit a Delta transaction's version.


@dataclass(frozen=True)
class Mark:
    """What a route said of the versions from `first` to the last one that was consumed."""

    route: WindowRoute
    first: int
    digest: int
    columns: int | None = None
    """A digest of those versions' columns. A provider who changes these changes the ids as well."""
    timestamp: int | None = None
    """When `first` was committed, if it has files."""

    @classmethod
    def of(cls, route: WindowRoute, pieces: Pieces, first: int, last: int) -> "Mark":
        layouts = {pieces.definition_at(at).layout: at for at in range(last, first - 1, -1)}
        return cls(
            route,
            first,
            _digest(pieces.between(first, last)),
            _columns_digest(layouts),
            next((piece.timestamp for piece in pieces.between(first, first)), None),
        )

    def is_matched_by(self, now: "Mark") -> bool:
        """Whether the versions have the same files, or are the same commits with other columns."""
        has_other_columns = self.columns not in (None, now.columns)
        is_same_commit = self.timestamp in (None, now.timestamp)
        return now.digest == self.digest or (has_other_columns and is_same_commit)


def mark_after(window: VersionWindow, before: Mark | None) -> Mark | None:
    """Gives the mark to keep after a window, or None where the server shares no history."""
    if window.route is None:
        return _mark_of_snapshot(window)
    first = window.reply.pieces.last_version(up_to=window.last)
    if first is not None:
        return Mark.of(window.route, window.reply.pieces, first, window.last)
    return _mark_without_files(before, window.route, window.first, window.last, window.definition)


class RollbackWatch:
    """Checks marks: before each window, and now and then while the table seems to stand still."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote.without_urls()
        self._next_look = 0.0

    def require_none_if_due(self, mark: Mark | None, last: int) -> None:
        """Refuses a rollback as `refuse_any` does, unless the last check was too recent."""
        if time.monotonic() >= self._next_look:
            self.refuse_any(mark, last)

    def mark_after_unchanged(
        self, mark: Mark | None, held: int, last: int, definition: Definition
    ) -> Mark:
        """Gives the mark to keep after the versions from `held` to `last`, which had no files.

        A mark that has to make way is checked first.
        """
        route = WindowRoute.in_order_for(definition)[0]
        after = _mark_without_files(mark, route, held + 1, last, definition)
        if after != mark:
            self.refuse_any(mark, held)
        return after

    def refuse_any(self, mark: Mark | None, last: int) -> None:
        """Refuses a table whose versions up to `last` no longer match a mark.

        It passes where nothing can be told, as when the log has been cleaned up.
        """
        if mark is None:
            return
        started = time.monotonic()
        try:
            pieces = mark.route.ask(self._remote, mark.first, last).pieces
            is_same = mark.is_matched_by(Mark.of(mark.route, pieces, mark.first, last))
        except Refused:
            is_same = True
        if not is_same:
            raise Refused(
                f"The table was rolled back and written again: version {last}, or one before it, "
                "is not what it was."
            )
        self._next_look = started + _REST_PER_LOOK * (time.monotonic() - started)


def _mark_without_files(
    before: Mark | None, route: WindowRoute, first: int, last: int, definition: Definition
) -> Mark:
    # Such versions add nothing to a digest. By another route they may well have files: a MERGE
    # writes this recipient's rows again, though it changes only another's.
    if before and before.route is route and last - before.first < VERSIONS_PER_REQUEST:
        return before
    first = max(first, last - VERSIONS_PER_REQUEST + 1)
    return Mark(route, first, _digest([]), _columns_digest({definition.layout: first}))


def _mark_of_snapshot(window: VersionWindow) -> Mark | None:
    """Marks the last files up to a snapshot, by the route that its changes will take if it can."""
    if window.definition.has_change_feed:
        with suppress(FollowError):  # A snapshot needs no working change feed.
            if mark := _last_files(WindowRoute.CHANGES, window.remote, window.last):
                return mark
    return _last_files(WindowRoute.ADDED_FILES, window.remote, window.last)


def _last_files(route: WindowRoute, remote: Remote, version: int) -> Mark | None:
    mark = None
    with suppress(Refused):
        for first in range(version, -1, -1)[:_VERSIONS_SEARCHED_FOR_FILES]:
            pieces = route.ask(remote.without_urls(), first, version).pieces
            mark = Mark.of(route, pieces, first, version)
            if pieces:
                break
    return mark


def _columns_digest(layouts: dict[str, int]) -> int:
    """Gives a digest of some layouts, each with the first version that has it."""
    return int.from_bytes(sha256(ascii(layouts).encode()).digest()[:_DIGEST_BYTES])


def _digest(pieces: Iterable[Piece]) -> int:
    """Gives a digest of the pieces that change rows, which is the same in any order."""
    digests = (sha256(piece.fingerprint.encode()).digest() for piece in pieces if piece.changes)
    return sum(map(int.from_bytes, digests)) % (1 << 8 * _DIGEST_BYTES)
