"""What the jobs of webhooks and destinations have in common.

One job has all tables of one webhook or destination. A fault of the receiver holds them all up, and
a table's own fault only that table. Each kind of fault has a backoff of its own.
"""

import asyncio
import logging
import random
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

from sharing_server.access.recipient import Grant
from sharing_server.concurrency import abandon, in_parallel
from sharing_server.database.job_records import Progress
from sharing_server.database.tables import row_id
from sharing_server.errors import NotReady, PushFailed, SharingError
from sharing_server.jobs.job import Backlog, Job, JobContext, PartlyDone, backlog_after, storable
from sharing_server.push.client import GuardedClient
from sharing_server.push.faults import PushInterrupted
from sharing_server.push.progress import Failures, PushProgress, TableProgress
from sharing_server.push.targets import PushTarget, SettingsT, targets_of
from sharing_server.scan.marks import VersionMark, latest_mark, wait_past_mark
from sharing_server.shares.share import SharedTable
from sharing_server.turns import recipient_at_work

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LOOK_SECONDS = 10
_LOOKS_AT_ONCE = 16
_MOST_WATCHED = 10
_QUIET_SECONDS = 20
_LONGEST_BACKOFF_OF_A_TABLE = 300
_SURPRISE = "The server failed. The provider can find the cause in its log."


class PushJob(Job, Generic[SettingsT]):
    """Keeps one webhook or destination up with its recipient's tables."""

    runs_at_once = 10_000  # A run that waits for a receiver must take no place from another.
    retries_by_backlog = True
    tables_at_once: ClassVar[int]
    longest_backoff_seconds: ClassVar[float]

    def __init__(self, context: JobContext, target: PushTarget[SettingsT]) -> None:
        super().__init__(context, f"{target.owner}:{target.name}")
        self.target = target
        self._rest_seconds = 0.0
        self._awaited: list[tuple[SharedTable, VersionMark]] = []
        """The tables as its last look found them, if it had nothing to wait for but a commit."""

    @cached_property
    def key(self) -> str:
        return row_id(self.id, self.target.owner_id, self.target.settings.id)

    @cached_property
    def definition(self) -> str:
        return row_id(self.target.settings.as_values(), self.target.state.settings.outbound)

    @property
    @abstractmethod
    def place(self) -> str:
        """A digest of where and in which form it sends."""

    @abstractmethod
    def client(self) -> GuardedClient: ...

    @abstractmethod
    async def catch_up(
        self, client: GuardedClient, progress: PushProgress, grant: Grant, mark: VersionMark
    ) -> TableProgress:
        """Brings one table up to a mark."""

    @abstractmethod
    async def try_out(self) -> None:
        """Makes one call or write that holds no row, and raises if it fails."""

    def has_other_work(self, progress: PushProgress) -> bool:
        """Whether something is due that belongs to no table."""
        return False

    async def do_other_work(self, client: GuardedClient, progress: PushProgress) -> None:
        pass

    def next_round_at(self, progress: PushProgress) -> float:
        """Gives the time before which new commits are left to wait."""
        return 0

    def gives_up(self, error: PushFailed, failures: Failures) -> bool:
        return False

    def progress_in(self, stored: Progress | None) -> PushProgress:
        progress = PushProgress.read(stored, self.place)
        if progress.definition != self.definition:
            progress.definition, progress.is_off, progress.round_at = self.definition, False, 0
            for failures in progress.all_failures():
                failures.retry_at = failures.since = 0
        return progress

    async def backlog(self, progress: Progress | None) -> Backlog | None:
        reached, now, self._awaited = self.progress_in(progress), time.time(), []
        is_backing_off = reached.failures.are_backing_off(self.longest_backoff_seconds)
        if reached.is_off or self.target.obstacle or is_backing_off:
            return None
        tables = await self.target.tables()
        is_round_due = now >= self.next_round_at(reached)
        lags = await self._lags(reached, tables, is_round_due)
        has_lost_tables = reached.tables.keys() - tables.keys()
        if not (lags or has_lost_tables or reached.failures.count or self.has_other_work(reached)):
            marks = {name: own.mark for name, own in reached.tables.items() if not own.error}
            if is_round_due and len(marks) == len(tables) <= _MOST_WATCHED:
                self._awaited = [(tables[name], mark) for name, mark in marks.items() if mark]
            return None
        since = reached.failures.since or now
        name = max(lags, key=lags.__getitem__, default="")
        if lags.get(name) and (mark := reached.tables[name].mark):
            latest = await self.target.state.tables.at(tables[name].location).latest_snapshot(1)
            if behind := await backlog_after(latest, vars(mark)):
                since = min(since, max(behind.since, self.next_round_at(reached)))
        return Backlog(sum(lags.values()), since)

    async def run(self, progress: Progress | None) -> Progress:
        recipient_at_work.set(self.target.owner)
        reached, self._rest_seconds = self.progress_in(progress), 0
        if self.target.obstacle:
            return reached.as_stored()
        try:
            async with self.client() as client:
                await self.do_other_work(client, reached)
                faults = await self._go_through_tables(client, reached)
        except PushInterrupted:
            return reached.as_stored()
        except Exception as error:
            self._rest_seconds = _count(reached, reached, error, self.longest_backoff_seconds)
            if isinstance(error, PushFailed) and self.gives_up(error, reached.failures):
                reached.is_off, reached.error = True, f"Switched off. {error.message}"
                error = PushFailed(reached.error, detail=error.detail)
            raise PartlyDone(error, reached.as_stored()) from None
        reached.failures, reached.is_off = Failures(), False
        faults += [
            SharingError(each.error, detail=each.error_detail)
            for each in reached.tables.values()
            if each.error
        ]
        if faults:
            raise PartlyDone(faults[0], reached.as_stored())
        return reached.as_stored()

    async def pause(self, woken: asyncio.Event, seconds: float) -> None:
        """Waits for a commit, at the cost of one poll of each table for all jobs."""
        awaited, self._awaited, state = self._awaited, [], self.target.state
        if not awaited:
            return await super().pause(woken, seconds)

        def is_called_off() -> bool:
            return woken.is_set() or self.context.state is not state

        interval = state.settings.watch_interval_seconds
        waits = [
            asyncio.ensure_future(wait_past_mark(state.tables, *each, interval, is_called_off))
            for each in awaited
        ]
        try:
            await asyncio.wait(waits, timeout=_QUIET_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                abandon(wait)

    def rest_seconds(self, failures: int, run_seconds: float) -> float:
        return self._rest_seconds

    async def require_unchanged(self, grant: Grant | None = None) -> None:
        """Stops a run, before it sends anything more, if the access that it began with is gone."""
        state, own = self.context.state, self.target
        if not self.context.is_access_known() or own.obstacle:
            raise PushInterrupted
        if state is own.state:
            return
        same = (each for each in targets_of(state, own.owner) if each.settings == own.settings)
        now = next((each for each in same if each.name == own.name), None)
        if now is None or now.obstacle or now.owner_id != own.owner_id:
            raise PushInterrupted
        if state.settings.outbound != own.state.settings.outbound:
            raise PushInterrupted
        try:
            if grant and (await now.recipient.grant(*grant.table.names)).binding != grant.binding:
                raise PushInterrupted
        except SharingError:
            raise PushInterrupted from None

    async def _lags(
        self, progress: PushProgress, tables: dict[str, SharedTable], is_round_due: bool
    ) -> dict[str, int]:
        """Gives the tables that are due, each with the number of commits that it is behind."""
        state = self.target.state

        async def lag_of(name: str) -> int | None:
            own = progress.tables.get(name) or TableProgress()
            if own.error:
                return None if own.failures.are_backing_off(_LONGEST_BACKOFF_OF_A_TABLE) else 0
            try:
                grant = await self.target.recipient.grant(*tables[name].names)
                if not (own.mark and own.mark.is_under(grant)) or own.needs_visit:
                    return 0
                if not is_round_due:
                    return None
                async with asyncio.timeout(_LOOK_SECONDS):
                    staleness = state.settings.watch_interval_seconds
                    mark = await latest_mark(grant, state.tables, staleness)
            except (SharingError, TimeoutError):
                return 0  # The run will meet it too, and record it.
            return None if mark == own.mark else max(0, mark.version - own.mark.version)

        lags = await _for_each(lag_of, [*tables], _LOOKS_AT_ONCE)
        return {name: lag for name, lag in zip(tables, lags, strict=True) if lag is not None}

    async def _go_through_tables(
        self, client: GuardedClient, progress: PushProgress
    ) -> list[Exception]:
        """Catches up with the tables that are due, and gives the faults of single ones."""
        tables, started = await self.target.tables(), time.time()
        progress.tables = {name: each for name, each in progress.tables.items() if name in tables}
        is_round = started >= self.next_round_at(progress)
        due = await self._lags(progress, tables, is_round)
        if not due:  # Then somebody has asked for this run, and is not to wait.
            is_round, due = True, dict.fromkeys(tables, 0)
        faults: list[Exception] = []

        async def attend(name: str) -> None:
            state = self.target.state
            with _noting_faults(progress, name, faults):
                grant = await self.target.recipient.grant(*tables[name].names)
                table = state.granted_table(grant)
                staleness = state.settings.watch_interval_seconds
                mark = await table.attempt(lambda: latest_mark(grant, state.tables, staleness))
                reached = await self.catch_up(client, progress, grant, mark)
                reached.failures, reached.error = Failures(), None
                progress.tables[name] = reached

        # In a new order each time, so that none is always behind one that the receiver refuses.
        await _for_each(attend, random.sample([*due], len(due)), self.tables_at_once)
        if is_round and due:
            progress.round_at = started
        return faults


async def _for_each(work: Callable[[str], Awaitable[T]], names: list[str], most: int) -> list[T]:
    if len(names) == 1:  # Most have one table, and a task would cost more than a look at it.
        return [await work(names[0])]
    return await in_parallel(work, names, most)


@contextmanager
def _noting_faults(progress: PushProgress, name: str, faults: list[Exception]) -> Iterator[None]:
    """Keeps a fault of one table from the others."""
    own = progress.tables.setdefault(name, TableProgress())
    try:
        yield
    except (PushFailed, PushInterrupted):
        raise
    except NotReady:
        pass  # Loading or copying goes on, and the next run finds it further on.
    except Exception as error:
        if not isinstance(error, SharingError):
            logger.exception("Cannot push the table %s.", name)
            error = SharingError(_SURPRISE, detail=repr(error))
        faults.append(SharingError(f"{name}: {error.message}", detail=error.detail))
        _count(progress, own, faults[-1], _LONGEST_BACKOFF_OF_A_TABLE)
        own.error, own.error_detail = progress.error, storable(error.detail)


def _count(
    progress: PushProgress, of: PushProgress | TableProgress, error: Exception, longest: float
) -> float:
    """Notes one more failure, and gives the seconds until the next try."""
    now = time.time()
    of.failures = Failures(of.failures.count + 1, of.failures.since or now)
    seconds = of.failures.backoff_seconds(longest) * random.uniform(0.8, 1)
    of.failures.retry_at = now + seconds
    progress.error = error.message if isinstance(error, SharingError) else _SURPRISE
    progress.error_at = now
    return seconds
