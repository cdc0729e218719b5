"""Limits each recipient's share of this process, so that none can starve another."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial

from sharing_server.config.limits import Limits, OwnLimits
from sharing_server.errors import TooManyRequests

_BURST_SECONDS = 5
_QUEUE_PER_PLACE = 16
_FORGOTTEN_AFTER_SECONDS = 60
_PATIENCE_SECONDS = 1

_leave_place: ContextVar[Callable[[], None]] = ContextVar("leave_place", default=lambda: None)


class Quota:
    """Admits so many requests at once.

    Others queue for a while, as clients soon tire of retrying.
    """

    def __init__(self, key: str, places: int, queue_seconds: float) -> None:
        self.claims = 0
        self._key, self._places, self._queue_seconds = key, places, queue_seconds
        self._free = asyncio.Semaphore(places)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[Callable[[], None]]:
        """Holds a place for one request, and gives a function for leaving it early.

        Refuses the request if the queue is full or takes too long.
        """
        with ExitStack() as held:
            self.claims += 1
            held.callback(self._drop_claim)
            await self._queue()
            held.callback(self._free.release)
            yield held.close

    def _drop_claim(self) -> None:
        self.claims -= 1

    async def _queue(self) -> None:
        has_room = self.claims <= self._places * (1 + _QUEUE_PER_PLACE)
        try:
            async with asyncio.timeout(self._queue_seconds if has_room else 0):
                await self._free.acquire()
        except TimeoutError:
            raise _over(f"{self._places} {self._key} at once", self._key) from None


class QuotaByTable:
    """A quota for each table, which lasts while some request has a claim on it."""

    def __init__(self, key: str, places: int, queue_seconds: float) -> None:
        self._new = partial(Quota, key, places, queue_seconds)
        self._quotas: dict[Hashable, Quota] = {}

    def __len__(self) -> int:
        return len(self._quotas)

    @asynccontextmanager
    async def place(self, table: Hashable) -> AsyncIterator[None]:
        if (quota := self._quotas.get(table)) is None:
            quota = self._quotas[table] = self._new()
        try:
            async with quota.place():
                yield
        finally:
            if not quota.claims:
                del self._quotas[table]


class TransferQuota:
    """Admits so many transfers of a recipient's at once.

    One that waits long for its store then counts only against its own table, so that a store which
    hangs takes no place from the other tables.
    """

    def __init__(self, key: str, places: int, queue_seconds: float) -> None:
        self._overall = Quota(key, places, queue_seconds)
        self.by_table = QuotaByTable(key, places, queue_seconds)

    @asynccontextmanager
    async def place_for(self, table: Hashable) -> AsyncIterator[None]:
        async with self.by_table.place(table), self._overall.place() as leave:
            _leave_place.set(leave)
            yield


@contextmanager
def waiting_for_a_store() -> Iterator[None]:
    """Surrounds a wait by a request that may hold a place of a `TransferQuota`."""
    timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, _leave_place.get())
    try:
        yield
    finally:
        timer.cancel()


class RecipientLimits:
    """One recipient's request rate and quotas."""

    def __init__(self, limits: Limits, own: OwnLimits | None = None) -> None:
        self.own = own
        limits = limits.model_copy(update=own.model_dump(exclude_none=True)) if own else limits
        self.planning = QuotaByTable("queries", limits.queries, limits.queue_seconds)
        """The queries that have no answer yet. Those whose store hangs hold up no other table."""
        self.judging = QuotaByTable("queries", limits.queries, limits.queue_seconds)
        """The plans that tell whether a commit concerns the recipient. They hold up no query."""
        self.queries = Quota("queries", limits.queries, limits.queue_seconds)
        self.downloads = TransferQuota("downloads", limits.downloads, limits.queue_seconds)
        self.exports = TransferQuota("exports", limits.exports, limits.queue_seconds)
        self.waiters = Quota("waiters", limits.waiters, 0)
        self._rate = limits.requests_per_second
        self._paid_off_at = time.monotonic()

    def count_request(self) -> None:
        """Counts a request against the recipient's rate, and refuses one that is over it."""
        now = time.monotonic()
        paid_off_at = max(now, self._paid_off_at) + 1 / self._rate
        if paid_off_at > now + _BURST_SECONDS:
            raise _over(f"{self._rate} requests a second", "requestsPerSecond")
        self._paid_off_at = paid_off_at

    @property
    def is_idle(self) -> bool:
        tables = (self.planning, self.judging, self.downloads.by_table, self.exports.by_table)
        claims = self.queries.claims + self.waiters.claims + sum(map(len, tables))
        return not claims and time.monotonic() > self._paid_off_at + _FORGOTTEN_AFTER_SECONDS


class LimitsByRecipient:
    """Keeps the limits of each recipient that has been active lately."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._by_name: dict[str, RecipientLimits] = {}
        self._review_at = 0

    def of(self, recipient: str, own: OwnLimits | None = None) -> RecipientLimits:
        """Gives a recipient's limits. They start afresh when those of its `own` have changed."""
        if recipient not in self._by_name or self._by_name[recipient].own != own:
            # An identity provider can name any number of recipients.
            if len(self._by_name) >= self._review_at:
                self._by_name = {name: a for name, a in self._by_name.items() if not a.is_idle}
                self._review_at = 2 * len(self._by_name)
            self._by_name[recipient] = RecipientLimits(self._limits, own)
        return self._by_name[recipient]


def _over(limit: str, key: str) -> TooManyRequests:
    return TooManyRequests(
        f"You are over your limit of {limit}. Try again, or ask the provider to raise limits.{key}."
    )
