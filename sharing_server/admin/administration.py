"""Keeps a process's state in step with the database, and stores changes to it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from sharing_server.admin.edits.change import Change
from sharing_server.admin.edits.discovery import require_nothing_uncovered
from sharing_server.admin.sources import Sources
from sharing_server.config.files import ConfigFiles
from sharing_server.database.connection import PATIENCE_SECONDS, Database, DatabaseUnavailable
from sharing_server.database.objects import latest_revision, store_revision
from sharing_server.database.revision import Revision
from sharing_server.database.trail import append_to_trail
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState

logger = logging.getLogger(__name__)

T = TypeVar("T")
Edit = Callable[[Change], T]

POLL_SECONDS = 0.25
_OUT_OF_TOUCH_SECONDS = 3


class StateHolder(Protocol):
    """Whatever has the state that a process works with."""

    state: ServerState


class Administration:
    """The files, the database, and the state that follows from both."""

    def __init__(self, holder: StateHolder, files: ConfigFiles) -> None:
        self.files, self.database = files, Database(files.settings)
        self.is_loaded = not self.database.is_in_use
        """False until the database has been read once. Until then, nobody's access is known."""
        self.invitation_queue = asyncio.Semaphore(2)
        """Anybody can ask about an invitation, so such queries wait apart from the others."""
        self._holder = holder
        self._writes = asyncio.Semaphore()
        self._reached_at = -math.inf

    @property
    def state(self) -> ServerState:
        return self._holder.state

    @property
    def sources(self) -> Sources:
        return Sources(self.files, self.state.revision)

    @property
    def is_in_touch(self) -> bool:
        """Whether a change on another replica would reach this process now."""
        is_recent = time.monotonic() < self._reached_at + _OUT_OF_TOUCH_SECONDS
        return is_recent or not self.database.is_in_use

    async def catch_up(self, seconds: float | None = PATIENCE_SECONDS) -> None:
        if not self.database.is_in_use:
            return
        known = self.state.revision

        def read() -> Revision:
            with self.database.reading() as connection:
                return latest_revision(connection, known)

        self._adopt(known, await self.database.run(read, seconds=seconds))

    async def current_state(self) -> ServerState:
        """With all that any replica has stored, or the last known if the database is away."""
        if self.is_in_touch or not self.is_loaded:
            try:
                await self.catch_up(_OUT_OF_TOUCH_SECONDS)
            except DatabaseUnavailable:
                if not self.is_loaded:
                    raise
        return self.state

    async def keep_current(self) -> None:
        reported = None
        while True:
            try:
                await self.catch_up(seconds=None)
            except Exception as error:  # Whatever it is, recipients are served meanwhile.
                cause = error.detail if isinstance(error, DatabaseUnavailable) else str(error)
                if cause != reported:
                    outcome = "The last revision stays in force" if self.is_loaded else "Not ready"
                    logger.warning("Cannot read the database: %s. %s.", cause, outcome)
                reported = cause
            else:
                if reported is not None:
                    logger.info("The database is back.")
                reported = None
            await asyncio.sleep(POLL_SECONDS)

    async def apply(self, actor: str, edit: Edit[T], seconds: float | None = PATIENCE_SECONDS) -> T:
        """Runs an edit on the latest revision, and stores all that it did or nothing."""

        def write() -> tuple[Revision, Revision, T]:
            with self.database.writing() as connection:
                state = self.state
                latest = state.with_revision(latest_revision(connection, state.revision))
                change = Change(latest, self.files, actor, connection)
                result = edit(change)
                require_nothing_uncovered(latest, change)
                append_to_trail(connection, change.trail)
                stored = store_revision(connection, change.revision, change.rows.values())
            return state.revision, stored, result

        known, revision, result = await self.database.run(write, self._writes, seconds)
        self._adopt(known, revision)
        return result

    def rehearse(self, edit: Edit[object]) -> Change:
        """What an edit of shares or recipients would do. Nothing is stored."""
        edit(change := Change(state := self.state, self.files, "", None))
        require_nothing_uncovered(state, change)
        return change

    def require_database(self) -> None:
        if not self.database.is_in_use:
            raise ConfigError("this server keeps no database; set admin.port or database")

    def _adopt(self, known: Revision, found: Revision) -> None:
        """A read that a change has overtaken is dropped. Only a restore leads back."""
        current = self.state.revision
        if current is known or found.number > current.number:
            self._holder.state = self.state.with_revision(found)
        self.is_loaded, self._reached_at = True, time.monotonic()
