"""Keeps a local Delta table equal to a shared one, from changes where it can."""

import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import NoReturn

import pyarrow as pa

from sharing_server.follow.kernel import read_changes, read_snapshot
from sharing_server.follow.mirror_table import MirrorTable, Source
from sharing_server.follow.reading import read_all
from sharing_server.follow.remote import VERSIONS_PER_REQUEST, Refused, Remote
from sharing_server.follow.replies import Reply

logger = logging.getLogger(__name__)


class Mirror:
    """Brings a mirror's table up to date with a shared one."""

    def __init__(self, remote: Remote, table: MirrorTable) -> None:
        self._remote = remote
        self._table = table

    def catch_up(self) -> int:
        """Applies all that there is now, and gives the version reached."""
        latest = self._remote.metadata()
        held = self._table.source()
        if held is None:
            return self._take_snapshot()
        try:
            _require_continuity(held, latest)
            self._remote.require_version(held.version, latest.version)
            while held.version < latest.version:
                held = self._apply(held, min(latest.version, held.version + VERSIONS_PER_REQUEST))
        except Refused as reason:
            logger.warning("Taking a new snapshot. %s", reason)
            return self._take_snapshot()
        return held.version

    def keep_up(self, pause_seconds: float) -> NoReturn:
        """Outlasts a table that is gone for a while, as between a drop and a create."""
        while True:
            try:
                self._remote.wait_past(self.catch_up())
            except Refused as reason:
                logger.warning("%s Trying again.", reason)
                time.sleep(pause_seconds)

    def _apply(self, held: Source, last: int) -> Source:
        ask = partial(self._remote.changes, held.version + 1, last)
        reply = ask()
        _require_continuity(held, reply)
        source = Source.of(reply.definitions[0], last)
        self._table.apply(source, reply.definitions[0], read_all(reply, ask, read_changes))
        logger.info("The mirror is at version %d.", last)
        return source

    def _take_snapshot(self) -> int:
        reply = self._remote.snapshot(None)
        source = Source.of(reply.definitions[0], reply.version)
        self._table.replace(source, reply.definitions[0], self._rows(reply))
        logger.info("The mirror is at version %d, from a snapshot.", reply.version)
        return reply.version

    def _rows(self, reply: Reply) -> Iterator[pa.Table]:
        def ask_again() -> Reply:
            # Naming a version takes shared history, so it is the second choice.
            again = self._remote.snapshot(None)
            return again if again.version == reply.version else self._remote.snapshot(reply.version)

        return read_all(reply, ask_again, read_snapshot)


def _require_continuity(held: Source, reply: Reply) -> None:
    for definition in reply.definitions:
        source = Source.of(definition, held.version)
        if source.table != held.table:
            raise Refused("The table was recreated, or your part of it changed.")
        if source.layout != held.layout:
            raise Refused("The table has a new schema.")
