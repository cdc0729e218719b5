"""A snapshot or a range of versions that the server has answered for, ready to be read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from typing import Self

import pyarrow as pa

from sharing_server.follow.change_rows import change_rows
from sharing_server.follow.definition import Definition
from sharing_server.follow.downloads import Downloads
from sharing_server.follow.faults import Refused
from sharing_server.follow.fresh_urls import FreshUrls
from sharing_server.follow.progress import Progress
from sharing_server.follow.remote import VERSIONS_PER_REQUEST, Remote
from sharing_server.follow.replies import ServerReply


class WindowRoute(IntEnum):
    """How a range is asked for. Checkpoints and mirrors store these numbers."""

    CHANGES = 1
    ADDED_FILES = 2

    @classmethod
    def in_order_for(cls, definition: Definition) -> list[Self]:
        """Lists the routes in the order in which to try them: a change feed first, if it is on."""
        return sorted(cls, reverse=not definition.has_change_feed)

    def ask(self, remote: Remote, first: int, last: int) -> ServerReply:
        ask = remote.changes if self is WindowRoute.CHANGES else remote.added_and_removed
        return ask(first, last)


@dataclass(frozen=True)
class VersionWindow:
    """Some versions of a table, and the reply that names their files."""

    remote: Remote
    first: int
    last: int
    reply: ServerReply
    route: WindowRoute | None = None
    """The route by which the versions were asked for, or None for a snapshot."""

    @classmethod
    def of_snapshot(cls, remote: Remote, version: int | None) -> Self:
        reply = remote.snapshot(version)
        return cls(remote, reply.version, reply.version, reply)

    @classmethod
    def of_changes(cls, remote: Remote, first: int, latest: ServerReply) -> Self:
        """Asks for the next versions from `first` on.

        If one is refused, those before it come first.
        """
        last = min(latest.version, first + VERSIONS_PER_REQUEST - 1)
        routes = WindowRoute.in_order_for(latest.definitions[0])
        while True:
            reasons = {}
            for route in routes:
                try:
                    return cls(remote, first, last, _changes_by(route, remote, first, last), route)
                except Refused as reason:
                    reasons[route] = reason
            if first == last:
                raise reasons[WindowRoute.CHANGES]
            last = (first + last) // 2

    @property
    def definition(self) -> Definition:
        return self.reply.pieces.definition_at(self.first)

    def by_schema(self) -> Iterator["VersionWindow"]:
        """Yields the window in parts, cut wherever the rows' columns change."""
        versions = range(self.first, self.last + 1)
        schemas = {at: self.reply.pieces.definition_at(at).row_schema for at in versions}
        cuts = [at for at in versions[1:] if schemas[at] != schemas[at - 1]]
        for first, end in pairwise([self.first, *cuts, versions.stop]):
            yield replace(self, first=first, last=end - 1)

    def rows(self) -> Iterator[pa.RecordBatch]:
        """Yields every row once. Nothing is downloaded until the first is asked for."""
        pieces, is_snapshot = self.reply.pieces, self.route is None
        wanted = (p for p in pieces.between(self.first, self.last) if is_snapshot or p.changes)
        task = f"Reading {self.remote.name} up to version {self.last}"
        with Progress(task, pieces.size_between(self.first, self.last)) as progress:
            downloads = Downloads(
                FreshUrls(self.reply, self._ask_again), progress, self.remote.patience_seconds
            )
            yield from change_rows(downloads.of(wanted), is_snapshot=is_snapshot)

    def _ask_again(self, earlier: ServerReply) -> ServerReply:
        if self.route is None:
            return self.remote.snapshot_without_history_check(earlier)
        return self.route.ask(self.remote, self.first, self.last)


def _lacks_its_protocol(definition: Definition) -> bool:
    return definition.asks_for_mapping and not definition.configuration.mapped


def _changes_by(route: WindowRoute, remote: Remote, first: int, last: int) -> ServerReply:
    reply = route.ask(remote, first, last)
    kinds = (kind for piece in reply.pieces for kind, _ in piece.changes)
    if route is WindowRoute.ADDED_FILES and "remove" in kinds:
        # Most rows of a rewritten file have not changed, and only a change feed tells which have.
        raise Refused("The range has more than appends.")
    if first < last and any(map(_lacks_its_protocol, reply.definitions[1:])):
        # A server may ignore includeHistoricalProtocol, but has to give a range's first protocol.
        raise Refused("Column mapping may begin within the range.")
    return reply
