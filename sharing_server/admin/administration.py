"""Keeps a process's state in step with the database and the ledger, and stores changes to them."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from sharing_server import threads
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.definitions import Definitions
from sharing_server.admin.edits import file_edits
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import (
    Edit,
    Outcome,
    Review,
    accept_all,
    carry_out,
    refusing_to_widen,
)
from sharing_server.admin.edits.sizes import effort_limit
from sharing_server.admin.shared_logs import require_shared_logs
from sharing_server.admin.transactions import Transactions
from sharing_server.admin.view_checks import changed_views, require_sound
from sharing_server.concurrency import in_parallel
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RecipientSettings
from sharing_server.config.settings import Settings
from sharing_server.database.connection import PATIENCE_SECONDS, Database, DatabaseUnavailable
from sharing_server.database.ledger import Ledger, LedgerEntry
from sharing_server.database.ledger_file import LEDGER_NAME, LedgerFile
from sharing_server.database.revision import Revision
from sharing_server.errors import ConfigError
from sharing_server.shares.view_locations import ViewDefinition
from sharing_server.state import ServerState

logger = logging.getLogger(__name__)

T = TypeVar("T")

POLL_SECONDS = 0.25
_OUT_OF_TOUCH_SECONDS = 3
_UNREADY_SECONDS = 5
_VIEWS_AT_ONCE = 8
_HAND_OVER_SECONDS = 5


class _UntriedViews(Exception):
    """The signal that an edit must wait until some views have been tried."""

    def __init__(self, views: list[ViewDefinition]) -> None:
        self.views = views


class StateHolder(Protocol):
    """The object that holds a process's current state."""

    state: ServerState


class Administration:
    """The files, the database, and the state that follows from both."""

    def __init__(self, holder: StateHolder, files: ConfigFiles, *, serves: bool = False) -> None:
        """Sets up the database and the ledger's file, without reading either.

        A process that `serves` records what was edited in the files before it answers.
        """
        self.files, self.database = files, Database(files.settings)
        # Tables that are named on a command line have no past in common with a config's.
        name = LEDGER_NAME if files.path or not serves else "ledger-without-config.json"
        ledger_file = LedgerFile(files.settings.state_dir / name)
        self.transactions = Transactions(files, self.database, ledger_file)
        self.invitation_queue = asyncio.Semaphore(2)
        """The queue for queries about invitations and the receipts of forms.

        Anybody can ask for those, so they wait apart.
        """
        self._holder = holder
        self._writes, self._first_look = asyncio.Semaphore(), asyncio.Lock()
        self._has_read = not self.database.is_in_use
        self._has_looked_at_files = not (serves and files.path)
        self._reached_at = -math.inf
        self._next_hand_over = 0.0
        if serves:
            holder.state = replace(holder.state, remember=self._remember)
        holder.state.tables.require_shared_logs = self._require_shared_logs

    @property
    def state(self) -> ServerState:
        return self._holder.state

    @property
    def definitions(self) -> Definitions:
        return Definitions(self.files, self.state.revision)

    @property
    def is_loaded(self) -> bool:
        """Whether the database and the ledger have been read. Until then, no access is known."""
        return self._has_read and self._has_looked_at_files

    @property
    def is_database_reachable(self) -> bool:
        """Whether a change on another replica would reach this process now."""
        return not self.database.is_in_use or self._seconds_away < _OUT_OF_TOUCH_SECONDS

    @property
    def is_cut_off(self) -> bool:
        """Whether requests had better go to another replica, as this one will come to refuse."""
        grace = self.state.settings.database_grace_seconds
        return bool(grace) and self._seconds_away > min(grace, _UNREADY_SECONDS)

    @property
    def is_past_grace(self) -> bool:
        """Whether the database has gone unread for so long that recipients must be refused."""
        grace = self.state.settings.database_grace_seconds
        return bool(grace) and self._seconds_away > max(grace, 4 * POLL_SECONDS)

    async def catch_up(self, seconds: float | None = PATIENCE_SECONDS) -> None:
        """Brings the state up to the latest revision. The first call also records files' edits."""
        known, started = self.state.revision, time.monotonic()
        if self.database.is_in_use:
            read = partial(self.transactions.latest, known)
            self._adopt(known, await self.database.run(read, seconds=seconds), started)
        else:
            read = partial(self.transactions.with_local_entries, known)
            self._adopt(known, await self.database.run(read, seconds=None), started)
        if not self._has_looked_at_files:
            async with self._first_look:
                if not self._has_looked_at_files:
                    await self._notice(self.state, None)
                    state = self.state
                    self._holder.state = state.with_files(state.settings, state.recipients.files)
                    self._has_looked_at_files = True

    async def current_state(self) -> ServerState:
        """Gives the state with all that any replica has stored.

        While the database is away, it gives the last known one.
        """
        if self.is_database_reachable or not self.is_loaded:
            try:
                await self.catch_up(_OUT_OF_TOUCH_SECONDS)
            except DatabaseUnavailable:
                if not self.is_loaded:
                    raise
        return self.state

    async def keep_current(self) -> None:
        """Polls the database and the ledger in stateDir until it is cancelled."""
        await asyncio.gather(self._keep_reading(), self._keep_reading_state_dir())

    async def apply(self, actor: str, edit: Edit[T], seconds: float | None = PATIENCE_SECONDS) -> T:
        """Stores an edit, unless it would lift a restriction that it does not name."""
        return (await self.change(actor, edit, refusing_to_widen(), seconds=seconds)).result

    async def change(
        self,
        actor: str,
        edit: Edit[T],
        review: Review,
        *,
        is_dry: bool = False,
        is_large: bool = False,
        seconds: float | None = PATIENCE_SECONDS,
    ) -> Outcome[T]:
        """Runs an edit on the latest revision, and stores all that it did or nothing.

        One that `is_large` is tried without the write lock first, so that no other change waits
        for it to be refused, or for its filters to be parsed. One that changes a view is rolled
        back once, so that its SQL can be tried against its tables while no lock is held.
        """
        tried: set[ViewDefinition] = set()

        def with_tried_views(change: AccessChange) -> T:
            result = edit(change)
            if untried := [view for view in changed_views(change) if view not in tried]:
                raise _UntriedViews(untried)
            return result

        while True:
            try:
                return await self._change(
                    actor,
                    with_tried_views,
                    review,
                    is_dry=is_dry,
                    is_large=is_large,
                    seconds=seconds,
                )
            except _UntriedViews as found:
                await in_parallel(partial(require_sound, self.state), found.views, _VIEWS_AT_ONCE)
                tried.update(found.views)

    async def _change(
        self,
        actor: str,
        edit: Edit[T],
        review: Review,
        *,
        is_dry: bool,
        is_large: bool,
        seconds: float | None,
    ) -> Outcome[T]:
        if is_large:
            draft = AccessChange(await self.current_state(), self.files, actor, None)
            await threads.compute(_try_within_limit, draft, edit, review)

        def write() -> tuple[Revision, float, Outcome[T]]:
            state, started = self.state, time.monotonic()
            outcome = self.transactions.in_database(state, actor, edit, review, is_dry=is_dry)
            return state.revision, started, outcome

        known, started, outcome = await self.database.run(write, self._writes, seconds)
        if not is_dry:
            self._adopt(known, outcome.state.revision, started)
        return outcome

    async def record(
        self, actor: str, edit: Edit[T], state: ServerState | None = None
    ) -> Outcome[T]:
        """Stores an ending that cannot wait. Without the database, stateDir keeps it meanwhile."""
        state = state or self.state
        outcome = None
        if self.database.is_in_use and (self.is_database_reachable or not self.is_loaded):
            seconds = _OUT_OF_TOUCH_SECONDS if self.is_loaded else None
            write = partial(self.transactions.in_database, state, actor, edit, accept_all)
            with suppress(DatabaseUnavailable):
                outcome = await self.database.run(write, self._writes, seconds)
        if outcome is None:
            write = partial(self.transactions.in_state_dir, state, actor, edit, accept_all)
            outcome = await threads.blocking(write)
        self._adopt(state.revision, outcome.state.revision, self._reached_at)
        return outcome

    async def notice_edits(
        self, settings: Settings, recipients: Mapping[str, RecipientSettings]
    ) -> Sequence[Consequence]:
        """Records what edited files end and logs what they lift. Call it before they apply."""
        async with self._first_look:
            if not self._has_looked_at_files:
                return ()
            return await self._notice(self.state.with_files(settings, recipients), self.state)

    def dry_run(self, edit: Edit[T]) -> Outcome[T]:
        """Gives what an edit would do to this process's state. Nothing is stored."""
        return carry_out(AccessChange(self.state, self.files, "", None), edit, accept_all)

    def require_database(self) -> None:
        if not self.database.is_in_use:
            raise ConfigError("this server keeps no database; set admin.port or database")

    async def _remember(self, entries: Callable[[Ledger], list[LedgerEntry]]) -> None:
        await self.record(file_edits.ACTOR, lambda change: change.record(*entries(change.ledger)))

    async def _require_shared_logs(self) -> None:
        state = self.state
        await require_shared_logs(state.settings, state.revision.ledger, state.remember)

    async def _notice(
        self, state: ServerState, earlier: ServerState | None
    ) -> Sequence[Consequence]:
        edit = partial(file_edits.notice_edits, earlier=earlier)
        outcome = await self.record(file_edits.ACTOR, edit, state)
        for each in outcome.consequences:
            level = logging.WARNING if each.kind == "lifted" else logging.INFO
            logger.log(level, "By an edit of files, %s", each)
        return outcome.consequences

    async def _keep_reading(self) -> None:
        reported = None
        while True:
            try:
                await self.catch_up(seconds=None)
                await self._hand_over()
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

    async def _keep_reading_state_dir(self) -> None:
        """Polls stateDir while the database hangs, so that what other workers end arrives here."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self.is_database_reachable:
                with suppress(ConfigError, OSError):  # The other loop reports it.
                    number, entries = await threads.blocking(self.transactions.ledger_file.read)
                    revision = self.state.revision
                    both = [*revision.ledger.local_entries(), *entries]
                    self._holder.state = self.state.with_revision(
                        revision.with_local_entries(number, both)
                    )

    async def _hand_over(self) -> None:
        """Moves the entries in stateDir to the database, where other replicas find them."""
        is_due = self.database.is_in_use and time.monotonic() > self._next_hand_over
        if is_due and self.state.revision.ledger.local_entries():
            self._next_hand_over = time.monotonic() + _HAND_OVER_SECONDS
            with suppress(DatabaseUnavailable):
                await self.apply(file_edits.ACTOR, lambda change: None)

    @property
    def _seconds_away(self) -> float:
        return time.monotonic() - self._reached_at if self.database.is_wanted else 0

    def _adopt(self, known: Revision, found: Revision, read_at: float) -> None:
        """Puts a revision that was read or stored in force, unless a change has overtaken it.

        Only a replaced database leads back to an earlier revision.
        """
        current = self.state.revision
        if current is not known:
            newer = found if found.number > current.number else current
            local = max(found.ledger, current.ledger, key=lambda ledger: ledger.local_number)
            found = newer
            if local.local_number > newer.ledger.local_number:
                found = replace(newer, ledger=replace(local, stored=newer.ledger.stored))
        self._holder.state = self.state.with_revision(found)
        self._has_read, self._reached_at = True, max(self._reached_at, read_at)


def _try_within_limit(draft: AccessChange, edit: Edit[T], review: Review) -> None:
    draft.scope.check_effort = effort_limit()
    carry_out(draft, edit, review)
    draft.scope.check_effort()
