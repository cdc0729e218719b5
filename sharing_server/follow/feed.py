"""A shared table's rows and changes as batches, each with the offset that follows it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from sharing_server.errors import FollowError
from sharing_server.follow.definition import Definition
from sharing_server.follow.faults import Refused
from sharing_server.follow.offsets import Offset
from sharing_server.follow.remote import Remote
from sharing_server.follow.replies import ServerReply
from sharing_server.follow.rollbacks import RollbackWatch, mark_after
from sharing_server.follow.windows import VersionWindow

PATIENCE_SECONDS = 120
"""How long a run that is to end once caught up outlasts a server that is down."""

_START_AGAIN = "To go on from a new snapshot, start again with a new checkpoint."


@dataclass(frozen=True)
class Batch:
    """A snapshot, or the changes of some whole versions."""

    rows: pa.RecordBatchReader
    """The table's columns, then `_change_type`, `_commit_version` and `_commit_timestamp`."""
    offset: str
    """The offset from which `changes` goes on after these rows."""


def changes(
    url: str,
    offset: str | None = None,
    *,
    starting_version: int | None = None,
    available_now: bool = False,
    poll_seconds: float = 10,
) -> Iterator[Batch]:
    """Follows the table PROFILE#SHARE.SCHEMA.TABLE, without end unless `available_now`.

    Without an `offset` it starts with a snapshot, or with the changes of `starting_version`.
    """
    remote = Remote(url, poll_seconds, PATIENCE_SECONDS if available_now else math.inf)
    if offset is None:
        feed = Feed(remote, first_offset(remote, starting_version))
    else:
        feed = Feed(remote, Offset.parse(offset, remote.name, "The offset"))
    while True:
        for window, after in feed.available():
            rows = pa.RecordBatchReader.from_batches(window.definition.row_schema, window.rows())
            yield Batch(rows, after.text(remote.name))
        if available_now:
            return
        for definition, after in feed.wait():
            no_rows = pa.RecordBatchReader.from_batches(definition.row_schema, [])
            yield Batch(no_rows, after.text(remote.name))


def first_offset(remote: Remote, starting_version: int | None) -> Offset:
    """Gives where a new stream starts: at the latest snapshot, or at a version's changes."""
    latest = remote.metadata()
    table_id = latest.definitions[0].id
    if starting_version is None:
        return Offset(table_id, latest.version, in_snapshot=True)
    if not 0 <= starting_version <= latest.version + 1:
        raise FollowError(
            f"Cannot start at version {starting_version}: the latest is {latest.version}."
        )
    return Offset(table_id, starting_version)


class Feed:
    """Walks a table's versions from an offset. It stops with the reason rather than skip one."""

    def __init__(self, remote: Remote, offset: Offset) -> None:
        self._remote = remote
        self.offset = offset
        """The offset reached. It passes a window only when the next is asked for."""
        self._rollbacks = RollbackWatch(remote)
        self._definition: Definition | None = None

    def available(self) -> Iterator[tuple[VersionWindow, Offset]]:
        """Yields all that there is now, in windows of one schema, each with the offset after it."""
        latest = self._same_table(self._remote.metadata())
        self._definition = latest.definitions[0]
        if self.offset.in_snapshot:
            yield from self._passed(
                VersionWindow.of_snapshot(self._remote, self.offset.next_version)
            )
        try:
            self._require_unmoved_window(latest)
            self._remote.require_version(self.offset.next_version - 1, latest.version)
            while (first := self.offset.next_version) <= latest.version:
                yield from self._passed(VersionWindow.of_changes(self._remote, first, latest))
            self._rollbacks.require_none_if_due(self.offset.mark, first - 1)
        except Refused as reason:
            raise Refused(f"{reason} {_START_AGAIN}") from None

    def wait(self) -> Iterator[tuple[Definition, Offset]]:
        """Waits until more may be `available`, and meanwhile passes versions that have nothing.

        It yields the offset after each run of those, with the definition that is still in force.
        """
        definition, table_id = self._definition, self.offset.table_id
        assert definition, "a wait follows a look at what is available"
        with suppress(Refused):  # `available` meets it again, and says what to do.
            while True:
                last, needs_a_look = self._remote.wait_past(
                    held := self.offset.next_version - 1, table_id
                )
                if last > held:
                    mark = self._rollbacks.mark_after_unchanged(
                        self.offset.mark, held, last, definition
                    )
                    after = replace(self.offset, next_version=last + 1, mark=mark)
                    yield definition, after
                    self.offset = after
                if needs_a_look:
                    return

    def _passed(self, whole: VersionWindow) -> Iterator[tuple[VersionWindow, Offset]]:
        self._same_table(whole.reply)
        # After the reply, so that no rollback can come between the two.
        self._rollbacks.refuse_any(self.offset.mark, self.offset.next_version - 1)
        for window in whole.by_schema():
            mark = mark_after(window, self.offset.mark)
            after = Offset(
                self.offset.table_id,
                window.last + 1,
                mark=mark,
                window_date=whole.reply.window_date,
            )
            yield window, after
            self.offset = after

    def _require_unmoved_window(self, latest: ServerReply) -> None:
        held, now = self.offset.window_date, latest.window_date
        if held and now and now > held:
            raise Refused("The table's window of days has moved, and no changes tell what left it.")

    def _same_table(self, reply: ServerReply) -> ServerReply:
        if any(definition.id != self.offset.table_id for definition in reply.definitions):
            raise FollowError(
                f"{self._remote.name} is no longer the table that this stream began on: it was "
                f"recreated, or your part of it changed. {_START_AGAIN}"
            )
        return reply
