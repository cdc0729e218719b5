"""Limits each recipient's share of this process, so that none can starve another."""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from sharing_server.config.limits import Limits
from sharing_server.errors import TooManyRequests

_BURST_SECONDS = 5
_QUEUE_PER_PLACE = 16
_FORGOTTEN_AFTER_SECONDS = 60


class Quota:
    """Admits so many requests at once.

    Others queue for a while, as clients soon tire of retrying.
    """

    def __init__(self, key: str, places: int, queue_seconds: float) -> None:
        self.claims = 0
        self._key, self._places, self._queue_seconds = key, places, queue_seconds
        self._free = asyncio.Semaphore(places)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Holds a place for one request. Refuses it if the queue is full or takes too long."""
        self.claims += 1
        try:
            await self._queue()
            try:
                yield
            finally:
                self._free.release()
        finally:
            self.claims -= 1

    async def _queue(self) -> None:
        has_room = self.claims <= self._places * (1 + _QUEUE_PER_PLACE)
        try:
            async with asyncio.timeout(self._queue_seconds if has_room else 0):
                await self._free.acquire()
        except TimeoutError:
            raise _over(f"{self._places} {self._key} at once", self._key) from None


class RecipientLimits:
    """One recipient's request rate and quotas."""

    def __init__(self, limits: Limits) -> None:
        self.queries = Quota("queries", limits.queries, limits.queue_seconds)
        self.downloads = Quota("downloads", limits.downloads, limits.queue_seconds)
        self.exports = Quota("exports", limits.exports, limits.queue_seconds)
        self.waiters = Quota("waiters", limits.waiters, 0)
        self._limits = limits
        self._by_table: dict[Hashable, Quota] = {}
        self._rate = limits.requests_per_second
        self._paid_off_at = time.monotonic()

    def count_request(self) -> None:
        """Counts a request against the recipient's rate, and refuses one that is over it."""
        now = time.monotonic()
        paid_off_at = max(now, self._paid_off_at) + 1 / self._rate
        if paid_off_at > now + _BURST_SECONDS:
            raise _over(f"{self._rate} requests a second", "requestsPerSecond")
        self._paid_off_at = paid_off_at

    @asynccontextmanager
    async def planning(self, table: Hashable) -> AsyncIterator[None]:
        """Holds a place among the queries about one table.

        They are counted apart until they have an answer, so that those which wait for a store
        that hangs take no place from the other tables.
        """
        if table not in self._by_table:
            self._by_table[table] = Quota(
                "queries", self._limits.queries, self._limits.queue_seconds
            )
        quota = self._by_table[table]
        try:
            async with quota.place():
                yield
        finally:
            if not quota.claims:
                del self._by_table[table]

    @property
    def is_idle(self) -> bool:
        claims = self.queries.claims + self.downloads.claims + self.waiters.claims
        claims += self.exports.claims + len(self._by_table)
        return not claims and time.monotonic() > self._paid_off_at + _FORGOTTEN_AFTER_SECONDS


class LimitsByRecipient:
    """Keeps the limits of each recipient that has been active lately."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._by_name: dict[str, RecipientLimits] = {}
        self._review_at = 0

    def of(self, recipient: str) -> RecipientLimits:
        if recipient not in self._by_name:
            # An identity provider can name any number of recipients.
            if len(self._by_name) >= self._review_at:
                self._by_name = {name: a for name, a in self._by_name.items() if not a.is_idle}
                self._review_at = 2 * len(self._by_name)
            self._by_name[recipient] = RecipientLimits(self._limits)
        return self._by_name[recipient]


def _over(limit: str, key: str) -> TooManyRequests:
    return TooManyRequests(
        f"You are over your limit of {limit}. Try again, or ask the provider to raise limits.{key}."
    )
