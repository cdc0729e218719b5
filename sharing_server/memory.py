"""One budget for the memory that downloads, open reads, plans and copies take while they work.

Work takes a share first, and waits if there is no room. Whoever has had least goes first, and a
quarter of the budget is kept for small shares of recipients that have none. While anybody waits,
shares whose holders are themselves only waiting are taken back.

No holder may wait for a second share, except inside `MemoryShare.waiting`.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from sharing_server.concurrency import abandon
from sharing_server.turns import recipient_at_work

_LARGEST_SMALL_SHARE = 16 << 20
_OPEN_TO_ALL = 3 / 4
_SECONDS_FOR_A_READER = 0.25
_SECONDS_FOR_A_STORE = 2  # A store that is only busy is to hold up new work.
_REVIEW_SECONDS = 0.1
_ROUND_SECONDS = 10
"""For how long it counts against a recipient that it was served while others waited."""

SetAside = Callable[[], Awaitable[None]]
"""A function that frees the memory for which a share is held."""


class MemoryShare:
    """One piece of work's claim on the budget. It is taken and given back any number of times."""

    def __init__(self, budget: "MemoryBudget", nbytes: int) -> None:
        self.nbytes, self.recipient = nbytes, recipient_at_work.get()
        self.is_held = False
        self._budget = budget
        self._granted: asyncio.Future[None] | None = None
        self._unread_seconds = 0.0
        self._set_aside: SetAside | None = None
        self._freeing: asyncio.Future[None] | None = None

    @property
    def is_wanted(self) -> bool:
        """Whether other work is waiting for memory."""
        return self._budget.is_contended

    async def take(self) -> None:
        """Waits until there is room, unless the share is held already."""
        if not self.is_held:
            self._granted, self._unread_seconds = asyncio.get_running_loop().create_future(), 0
            self._budget.queue(self)
            await self._granted

    def give_back(self) -> None:
        self._budget.release(self)

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Surrounds a long wait, as for a store. Others may have the share until that ends."""
        self._budget.idle[self] = time.monotonic() + _SECONDS_FOR_A_STORE
        try:
            yield
        finally:
            self._budget.idle.pop(self, None)
        await self.take()

    @asynccontextmanager
    async def waiting_for_the_reader(self, set_aside: SetAside) -> AsyncIterator[None]:
        """Surrounds a write. If the reader is slow while others wait, it loses the share.

        The waits add up, so a trickle does not keep it.
        """
        since = time.monotonic() - self._unread_seconds
        self._budget.idle[self] = since + _SECONDS_FOR_A_READER
        self._set_aside = set_aside
        try:
            yield
            self._budget.idle.pop(self, None)
            self._unread_seconds = time.monotonic() - since
            if self._freeing:
                await self._freeing
        finally:
            self._budget.idle.pop(self, None)
            abandon(self._freeing)
            self._set_aside = self._freeing = None

    def _grant(self) -> None:
        self.is_held = True
        if self._granted and not self._granted.done():
            self._granted.set_result(None)

    def _reclaim(self) -> None:
        async def free(set_aside: SetAside) -> None:
            try:
                await set_aside()
            finally:
                self.give_back()

        if self._set_aside:
            self._freeing = asyncio.ensure_future(free(self._set_aside))
        else:
            self.give_back()


class MemoryBudget:
    """The shares that are held, and those that wait. Only the event loop uses it."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.held_bytes = 0
        self.idle: dict[MemoryShare, float] = {}
        """The shares whose holders wait for something else, and until when they may keep them."""
        self._held: Counter[str | None] = Counter()
        self._served: Counter[str | None] = Counter()
        """The bytes that each recipient has been given in this round."""
        self._round_ends = 0.0
        self._queues: dict[str | None, deque[MemoryShare]] = {}
        self._review: asyncio.TimerHandle | None = None

    @property
    def is_contended(self) -> bool:
        return bool(self._queues)

    @asynccontextmanager
    async def claim(self, nbytes: int) -> AsyncIterator[MemoryShare]:
        """Gives a share for the recipient at work that is not yet taken, and ends it afterwards."""
        share = MemoryShare(self, nbytes)
        try:
            yield share
        finally:
            self.release(share)

    @asynccontextmanager
    async def holding(self, nbytes: int) -> AsyncIterator[MemoryShare]:
        """Holds a share for the recipient at work, once there is room."""
        async with self.claim(nbytes) as share:
            await share.take()
            yield share

    def queue(self, share: MemoryShare) -> None:
        queue = self._queues.setdefault(share.recipient, deque())
        place = len(queue)
        while place and _is_small(share) and not _is_small(queue[place - 1]):
            place -= 1  # A recipient's large work does not hold up its small.
        queue.insert(place, share)
        self._serve()

    def release(self, share: MemoryShare) -> None:
        """Takes a share back, or out of its queue."""
        if share.is_held:
            share.is_held = False
            self.held_bytes -= share.nbytes
            self._held[share.recipient] -= share.nbytes
            if not self._held[share.recipient]:
                del self._held[share.recipient]
        elif share in self._queues.get(share.recipient, ()):
            self._dequeue(share)
        self._serve()

    def _serve(self) -> None:
        if time.monotonic() > self._round_ends:
            self._served, self._round_ends = Counter(), time.monotonic() + _ROUND_SECONDS
        while share := self._next_to_serve():
            self._dequeue(share)
            self.held_bytes += share.nbytes
            self._held[share.recipient] += share.nbytes
            self._served[share.recipient] += share.nbytes if self._queues else 0
            share._grant()
        if self._queues and self._review is None:
            self._review = asyncio.get_running_loop().call_later(_REVIEW_SECONDS, self._reclaim)
        elif self._review and not self._queues:
            self._review.cancel()
            self._review = None

    def _next_to_serve(self) -> MemoryShare | None:
        heads = [queue[0] for queue in self._queues.values()]
        heads.sort(key=lambda each: self._held[each.recipient] + self._served[each.recipient])
        for share in heads:
            is_newcomer = _is_small(share) and share.recipient not in self._held
            if is_newcomer and self.held_bytes + share.nbytes <= self.max_bytes:
                return share
        fits = heads and self.held_bytes + heads[0].nbytes <= self.max_bytes * _OPEN_TO_ALL
        # Work that is larger than the budget is done alone.
        return heads[0] if heads and (fits or not self.held_bytes) else None

    def _dequeue(self, share: MemoryShare) -> None:
        self._queues[share.recipient].remove(share)
        if not self._queues[share.recipient]:
            del self._queues[share.recipient]

    def _reclaim(self) -> None:
        self._review, now = None, time.monotonic()
        for share in [each for each, until in self.idle.items() if until < now]:
            if share.is_held:
                del self.idle[share]
                share._reclaim()
        self._serve()


def _is_small(share: MemoryShare) -> bool:
    return share.nbytes <= _LARGEST_SMALL_SHARE


BUDGET = MemoryBudget(512 << 20)
"""The budget of this process. `ServerState` gives it the size of `memoryBytes`."""
