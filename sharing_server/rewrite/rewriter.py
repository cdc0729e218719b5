"""Gets copies made: each once per process, a few at a time, whether or not anybody still waits."""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from sharing_server.config.settings import Settings
from sharing_server.delta.tables import Tables
from sharing_server.errors import BrokenTable, Unavailable
from sharing_server.rewrite.making import Sources, make_copy
from sharing_server.rewrite.orders import Copy, Order
from sharing_server.rewrite.shelf import Shelf
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

_LAYOUT = "v1"
_WORTH_A_SURVEY = 200
_ORDERS_IN_HAND = 16
"""Per job. Jobs queue for the few slots with this many each, and so take turns."""


@dataclass
class Job:
    total: int
    copies: dict[str, Copy]
    started: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] = field(init=False)


class Rewriter:
    def __init__(self, settings: Settings, tables: Tables) -> None:
        assert settings.rewrite_location
        self.location = Location.parse(settings.rewrite_location)
        self._settings, self._tables = settings, tables
        self._slots = asyncio.Semaphore(settings.rewrite_concurrency)
        self._jobs: dict[Hashable, Job] = {}
        self._in_hand: dict[Hashable, asyncio.Task[Copy]] = {}

    async def copies(
        self, orders: Sequence[Order], sources: Sources, seconds: float | None
    ) -> dict[str, Copy]:
        asked_at, job = time.monotonic(), None
        try:
            async with asyncio.timeout(seconds):
                # What an older job found may have been pruned since, so it is looked over again.
                while job is None or job.started < asked_at:
                    job = await self.start(orders, sources)
                    await asyncio.shield(job.task)
        except TimeoutError:
            raise Unavailable(
                "Copies of this table's files are being made for you: "
                f"{100 * len(job.copies) // job.total if job else 0}% are ready. "
                "The work goes on; try again."
            ) from None
        return job.copies

    async def start(self, orders: Sequence[Order], sources: Sources) -> Job:
        shelf = await self.shelf(self.shelf_name(sources))
        await shelf.look()

        def sort() -> tuple[dict[str, Copy], dict[str, Order], Hashable]:
            ready = {order.id: copy for order in orders if (copy := shelf.recall(order.id))}
            missing = {order.id: order for order in orders if order.id not in ready}
            return ready, missing, (shelf.folder.location, frozenset({*ready, *missing}))

        ready, missing, key = await asyncio.to_thread(sort)
        if key not in self._jobs:
            job = self._jobs[key] = Job(len(ready) + len(missing), ready)
            job.task = asyncio.create_task(self._work(job, list(missing.values()), sources, shelf))
            job.task.add_done_callback(lambda task: self._finish(key, task))
        return self._jobs[key]

    def shelf_name(self, sources: Sources) -> str:
        """By location: tables that began as copies of one another share their id and paths."""
        own = self.location.resolved()
        for place in (folder.location.resolved() for folder in sources):
            if place.contains(own) or own.contains(place):
                raise BrokenTable(
                    "Copies of this table would be written among its own files. "
                    "The provider must move rewriteLocation."
                )
        return sha256(ascii(str(sources[0].location)).encode()).hexdigest()[:32]

    async def shelf_names(self) -> list[str]:
        return await self._tables.stores.folder(self.location / _LAYOUT).subfolders()

    async def shelf(self, name: str) -> Shelf:
        async def load() -> Shelf:
            folder = self._tables.stores.folder(self.location / _LAYOUT / name)
            return Shelf(folder, self._settings.pre_signed_url_timeout_seconds)

        return await self._tables.cache.get((self, name), load)

    async def _work(
        self, job: Job, orders: Sequence[Order], sources: Sources, shelf: Shelf
    ) -> None:
        if len(orders) >= _WORTH_A_SURVEY:
            await shelf.survey([order.id for order in orders])
        waiting = iter(orders)

        async def take_orders() -> None:
            for order in waiting:
                job.copies[order.id] = await self._copy(order, sources, shelf)

        hands = [asyncio.create_task(take_orders()) for _ in orders[:_ORDERS_IN_HAND]]
        try:
            await asyncio.gather(*hands)
        finally:
            for hand in hands:
                hand.cancel()

    async def _copy(self, order: Order, sources: Sources, shelf: Shelf) -> Copy:
        async def find_or_make() -> Copy:
            if copy := shelf.recall(order.id) or await shelf.find(order.id):
                return copy
            async with self._slots:
                # Another replica may have made it while this one queued.
                found = await shelf.find(order.id)
                return found or await make_copy(order, sources, shelf, self._settings.state_dir)

        def let_go(task: asyncio.Task[Copy]) -> None:
            del self._in_hand[key]
            if not task.cancelled():
                task.exception()  # Its job may have ended on another order's failure.

        key = (shelf.folder.location, order.id)
        if key not in self._in_hand:
            self._in_hand[key] = asyncio.create_task(find_or_make())
            self._in_hand[key].add_done_callback(let_go)
        return await asyncio.shield(self._in_hand[key])

    def _finish(self, key: Hashable, task: asyncio.Task[None]) -> None:
        del self._jobs[key]
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Could not make a copy: %s", error)
