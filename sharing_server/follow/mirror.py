"""Keeps a Delta table equal to a shared one, from changes where it can."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from sharing_server.follow.definition import Definition
from sharing_server.follow.faults import Refused
from sharing_server.follow.mirror_table import MirrorSource, MirrorTable
from sharing_server.follow.remote import Polled, Remote
from sharing_server.follow.replies import ServerReply
from sharing_server.follow.rollbacks import RollbackWatch, mark_after
from sharing_server.follow.windows import VersionWindow

logger = logging.getLogger(__name__)


class Mirror:
    """Brings a mirror's table up to date with a shared one."""

    def __init__(self, remote: Remote, table: MirrorTable) -> None:
        self._remote = remote
        self._table = table
        self._rollbacks = RollbackWatch(remote)
        self._definition: Definition | None = None
        """The definition under which the mirror has caught up. None if its last step failed."""

    def catch_up(self) -> None:
        """Applies all that there is now."""
        if not self._pass_unchanged(self._remote.poll):
            self._definition = self._apply_available()

    def keep_up(self, pause_seconds: float) -> NoReturn:
        """Applies new versions without end.

        It outlasts a table that is gone for a while, as between a drop and a create.
        """
        while True:
            try:
                if not self._pass_unchanged(self._remote.wait_past):
                    self._definition = self._apply_available()
            except Refused as reason:
                logger.warning("%s Trying again.", reason)
                time.sleep(pause_seconds)

    def _pass_unchanged(self, poll: Callable[[int, str], Polled]) -> bool:
        """Records the new versions that a poll says have nothing. True if that is all to do."""
        definition, self._definition = self._definition, None
        if definition is None or (held := self._table.source()) is None:
            return False
        last, needs_a_look = poll(held.version, definition.id)
        if last == held.version:
            return False
        try:
            mark = self._rollbacks.mark_after_unchanged(held.mark, held.version, last, definition)
        except Refused:
            return False  # A full look meets it again, and takes a snapshot.
        self._table.apply(replace(held, version=last, mark=mark), definition, [])
        self._definition = definition
        return not needs_a_look

    def _apply_available(self) -> Definition:
        """Applies changes or a snapshot, and gives the definition that the mirror then has."""
        latest = self._remote.metadata()
        held = self._table.source()
        if held is None:
            return self._take_snapshot()
        try:
            _require_continuity(held, latest)
            if latest.window_date != held.window_date:
                raise Refused("The table's window of days has moved.")
            self._remote.require_version(held.version, latest.version)
            self._table.mend(latest.definitions[0])
            while held.version < latest.version:
                held = self._apply(
                    held, VersionWindow.of_changes(self._remote, held.version + 1, latest)
                )
            self._rollbacks.require_none_if_due(held.mark, held.version)
        except Refused as reason:
            logger.warning("Taking a new snapshot of %s. %s", self._remote.name, reason)
            return self._take_snapshot()
        return latest.definitions[0]

    def _apply(self, held: MirrorSource, window: VersionWindow) -> MirrorSource:
        _require_continuity(held, window.reply)
        # After the reply, so that no rollback can come between the two.
        self._rollbacks.refuse_any(held.mark, held.version)
        source = MirrorSource.of(window.definition, window.last, mark_after(window, held.mark))
        self._table.apply(source, window.definition, window.rows())
        logger.info("The mirror of %s is at version %d.", self._remote.name, window.last)
        return source

    def _take_snapshot(self) -> Definition:
        window = VersionWindow.of_snapshot(self._remote, None)
        source = MirrorSource.of(window.definition, window.last, mark_after(window, None))
        source = replace(source, window_date=window.reply.window_date)
        self._table.replace(source, window.definition, window.rows())
        logger.info(
            "The mirror of %s is at version %d, from a snapshot.", self._remote.name, window.last
        )
        return window.definition


def _require_continuity(held: MirrorSource, reply: ServerReply) -> None:
    for definition in reply.definitions:
        source = MirrorSource.of(definition, held.version)
        if source.table != held.table:
            raise Refused("The table was recreated, or your part of it changed.")
        if source.layout != held.layout:
            raise Refused("The table has a new schema.")
        if held.partitioning not in (None, source.partitioning):
            raise Refused("The table is partitioned in a new way.")
