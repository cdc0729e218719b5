"""Counts requests and reads in memory, and gets the counts into the database exactly once.

Every two seconds they become a file in stateDir, which any worker then adds to the database and
deletes. So a kill loses little, and a database that is away loses nothing. Where stateDir has no
room either, they go on adding up in memory.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sharing_server import threads
from sharing_server.admin.usage_spool import UsageSpool, parsed_batch
from sharing_server.admin.usage_tally import UsageTally
from sharing_server.concurrency import shielded
from sharing_server.config.settings import Settings
from sharing_server.database.charges import forget_old_charges
from sharing_server.database.connection import PATIENCE_SECONDS, Database, DatabaseUnavailable
from sharing_server.database.ledger import Ledger
from sharing_server.database.reads import prune_reads
from sharing_server.database.usage import add_batch, prune_last_requests
from sharing_server.database.used_ids import forget_old_ids
from sharing_server.errors import LaterFormat, SharingError
from sharing_server.telemetry.audit import Event

logger = logging.getLogger(__name__)

_BATCH_SECONDS = 2
_TIDY_SECONDS = 3600
_LAST_SECONDS = 3


class UsageRecorder:
    """One process's part in recording usage."""

    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        """Takes the database, and a function that gives the settings of the moment."""
        self._database, self._settings = database, settings
        self._spool = UsageSpool(settings().state_dir / "usage")
        self.failure: str | None = None
        """Why the database does not take usage, for as long as it does not."""
        self.spooled_bytes = 0
        self._tally = UsageTally()
        self._unsaved: bytes | None = None
        """A batch that is in no file. No other is begun meanwhile, which bounds the memory."""
        self._is_kept_in_memory = False
        """Whether that batch's file could not be written. Only then is it added from memory."""
        self._saving, self._draining = asyncio.Lock(), asyncio.Semaphore()
        self._next_tidy = 0.0
        self._left_for_later = set[Path]()
        """The batches that only a later release can add."""

    def count(self, event: Event, ledger: Ledger) -> None:
        """Adds one request to the counts in memory."""
        if event.recipient is not None and self._database.is_wanted:
            self._tally.add(event, ledger.label_of(event.recipient))

    async def keep_recording(self) -> None:
        """Saves batches and adds them to the database, until it is cancelled.

        Saving does not wait for the database, which may hang.
        """
        await asyncio.gather(_repeat(self._save), _repeat(lambda: self._drain(PATIENCE_SECONDS)))

    async def flush(self) -> None:
        """Gets the counts into the database now.

        What takes over a few seconds stays in its file.
        """
        await self._save()
        await self._drain(_LAST_SECONDS)

    async def close(self) -> None:
        """Keeps all that is in memory, if need be beyond the spool's bound, as the process ends."""
        await self._save(is_last=True)
        if self._tally:  # They had waited behind an unsaved batch.
            await self._save(is_last=True)
        await self._drain(_LAST_SECONDS)
        if self._tally and self._unsaved is None:
            await self.flush()
        if self._unsaved:
            logger.error("Some usage is lost, as neither the database nor stateDir takes it.")

    async def _save(self, *, is_last: bool = False) -> None:
        """Puts a batch into the spool. This outlives its caller, or one could be merged twice."""
        await shielded(self._save_in_turn(is_last))

    async def _save_in_turn(self, is_last: bool) -> None:
        def write(batch: bytes) -> None:
            if not is_last:
                self._spool.require_room(batch)
            self._spool.put(batch, was_tried=self._is_kept_in_memory)

        async with self._saving:
            if self._unsaved is None and self._tally:
                tally, self._tally = self._tally, UsageTally()
                encoded = await threads.blocking(tally.as_batch)
                self._unsaved, self._is_kept_in_memory = encoded, False
            if batch := self._unsaved:
                try:
                    await threads.blocking(write, batch)
                    self._unsaved = None
                except OSError as error:
                    if self.failure and not self._is_kept_in_memory:
                        logger.warning("Usage is kept in memory only: %s.", error)
                    self._is_kept_in_memory = True

    async def _drain(self, seconds: float) -> None:
        if not self._database.is_in_use:
            return
        batch = self._unsaved if self._is_kept_in_memory else None
        try:
            await self._database.run(lambda: self._add_all(batch), self._draining, seconds)
        except (SharingError, OSError) as error:
            cause = error.detail if isinstance(error, DatabaseUnavailable) else str(error)
            if cause != self.failure:
                logger.warning("Cannot add usage to the database: %s. It is kept meanwhile.", cause)
            self.failure = cause
        else:
            if self.failure:
                logger.info("Usage is being added to the database again.")
            self.failure = None
            if self._unsaved is batch:
                self._unsaved = None
        self.spooled_bytes = await threads.blocking(self._spool.size) if self.failure else 0

    def _add_all(self, unsaved: bytes | None) -> None:
        if unsaved:
            self._add(unsaved)
        for path in self._spool.claimed():
            if path in self._left_for_later:
                continue
            with suppress(OSError):  # Another worker was first.
                try:
                    self._add(path.read_bytes())
                    path.unlink()
                except LaterFormat as error:
                    logger.warning("%s is left for a later release: %s", path, error)
                    self._left_for_later.add(path)
                except (ValueError, LookupError, TypeError) as error:
                    logger.error("%s is no batch of usage, and is set aside: %r", path, error)
                    path.rename(path.with_suffix(".damaged"))
        if time.monotonic() > self._next_tidy:
            with self._database.writing(alone=False) as connection:
                forget_old_ids(connection)
                forget_old_charges(connection)
                prune_last_requests(connection)
                prune_reads(connection, timedelta(days=self._settings().reads_kept_days))
            self._next_tidy = time.monotonic() + _TIDY_SECONDS

    def _add(self, text: bytes) -> None:
        batch = parsed_batch(text)
        with self._database.writing(alone=False) as connection:
            add_batch(connection, batch)


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(_BATCH_SECONDS)
        try:
            await step()
        except Exception as error:  # Counting must never end the server.
            logger.error("Cannot record usage: %r", error)
