"""Counts requests in memory, and gets the counts into the database exactly once.

Every two seconds they become a file in stateDir, which any worker then adds to the database and
deletes. So a kill loses little, and a database that is away loses nothing. Where stateDir has no
room either, they go on adding up in memory.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import orjson

from sharing_server import threads
from sharing_server.admin.usage_spool import FORMAT_VERSION, MOST_FIGURE, UsageSpool, parsed_batch
from sharing_server.config.recipients import utc_text
from sharing_server.database.connection import PATIENCE_SECONDS, Database, DatabaseUnavailable
from sharing_server.database.ledger import Ledger
from sharing_server.database.tables import USAGE_FIGURES, USAGE_KEYS
from sharing_server.database.usage import LastRequest, add_usage, prune_last_requests
from sharing_server.database.used_ids import forget_old_ids
from sharing_server.errors import SharingError
from sharing_server.telemetry.audit import Event

logger = logging.getLogger(__name__)

_BATCH_SECONDS = 2
_TIDY_SECONDS = 3600
_LAST_SECONDS = 3
_DAY_SECONDS = 86_400
_NO_TABLE = ("", "", "")


class UsageRecorder:
    """One process's part in recording usage."""

    def __init__(self, database: Database, state_dir: Path) -> None:
        self._database, self._spool = database, UsageSpool(state_dir / "usage")
        self.failure: str | None = None
        """Why the database does not take usage, for as long as it does not."""
        self.spooled_bytes = 0
        self._counts: dict[tuple[int, str, tuple[str, str, str], str], list[int]] = {}
        self._last: dict[tuple[object, ...], tuple[float, Event]] = {}
        self._unsaved: bytes | None = None
        """A batch that is in no file. No other is begun meanwhile, which bounds the memory."""
        self._is_kept_in_memory = False
        """Whether that batch's file could not be written. Only then is it added from memory."""
        self._saving, self._draining = asyncio.Lock(), asyncio.Semaphore()
        self._next_tidy = 0.0

    def count(self, event: Event, ledger: Ledger) -> None:
        """Adds one request to the counts in memory."""
        if event.recipient is None or not self._database.is_wanted:
            return
        moment, outcome = time.time(), event.outcome
        key = (
            int(moment) // _DAY_SECONDS,
            ledger.label_of(event.recipient),
            event.granted or _NO_TABLE,
            event.door or "",
        )
        if (figures := self._counts.get(key)) is None:
            figures = self._counts[key] = [0] * len(USAGE_FIGURES)
        figures[0] += 1
        figures[1] += outcome in ("refused", "failed")
        if event.files:
            first = 4 if event.is_download else 2
            figures[first] += event.files
            figures[first + 1] += event.bytes or 0
        self._last[*key[1:3], event.token, event.action, event.is_range, outcome] = moment, event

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
        if self._counts:  # They had waited behind an unsaved batch.
            await self._save(is_last=True)
        await self._drain(_LAST_SECONDS)
        if self._counts and self._unsaved is None:
            await self.flush()
        if self._unsaved:
            logger.error("Some usage is lost, as neither the database nor stateDir takes it.")

    async def _save(self, *, is_last: bool = False) -> None:
        """Puts a batch into the spool. This outlives its caller, or one could be merged twice."""
        await asyncio.shield(self._save_in_turn(is_last))

    async def _save_in_turn(self, is_last: bool) -> None:
        def write(batch: bytes) -> None:
            if not is_last:
                self._spool.require_room(batch)
            self._spool.put(batch, was_tried=self._is_kept_in_memory)

        async with self._saving:
            if self._unsaved is None and self._counts:
                self._unsaved, self._is_kept_in_memory = self._take_batch(), False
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

    def _take_batch(self) -> bytes:
        counts, last, self._counts, self._last = self._counts, self._last, {}, {}
        rows = [
            dict(zip(USAGE_KEYS, map(_storable, (_date(day), name, *table, door)), strict=True))
            | {
                key: max(0, min(n, MOST_FIGURE))
                for key, n in zip(USAGE_FIGURES, figures, strict=True)
            }
            for (day, name, table, door), figures in counts.items()
        ]
        requests = [_last_request(str(key[0]), *each) for key, each in last.items()]
        batch = {
            "version": FORMAT_VERSION,
            "id": uuid4().hex,
            "counts": rows,
            "requests": requests,
        }
        return orjson.dumps(batch)

    def _add_all(self, unsaved: bytes | None) -> None:
        if unsaved:
            self._add(unsaved)
        for path in self._spool.claimed():
            with suppress(OSError):  # Another worker was first.
                try:
                    self._add(path.read_bytes())
                    path.unlink()
                except (ValueError, LookupError, TypeError) as error:
                    logger.error("%s is no batch of usage, and is set aside: %r", path, error)
                    path.rename(path.with_suffix(".damaged"))
        if time.monotonic() > self._next_tidy:
            with self._database.writing(alone=False) as connection:
                forget_old_ids(connection)
                prune_last_requests(connection)
            self._next_tidy = time.monotonic() + _TIDY_SECONDS

    def _add(self, text: bytes) -> None:
        batch = parsed_batch(text)
        with self._database.writing(alone=False) as connection:
            add_usage(connection, batch["id"], batch["counts"], batch["requests"])


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(_BATCH_SECONDS)
        try:
            await step()
        except Exception as error:  # Counting must never end the server.
            logger.error("Cannot record usage: %r", error)


def _last_request(label: str, moment: float, event: Event) -> LastRequest:
    return LastRequest(
        time=utc_text(datetime.fromtimestamp(moment, UTC)),
        recipient=_storable(label),
        token=event.token,
        table=_storable(".".join(event.granted)) if event.granted else None,
        action=event.action,
        is_range=event.is_range,
        outcome=event.outcome,
        status=event.status,
        error_code=event.error_code,
        version=event.last_version,
        address=_storable(event.address),
        request_id=event.request_id,
    )


def _date(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()


def _storable(text: str) -> str:
    """Shortens and escapes a text so that PostgreSQL can store and index it.

    An identity provider's names may hold anything.
    """
    return text[:600].encode(errors="backslashreplace").decode().replace("\0", "\\0")
