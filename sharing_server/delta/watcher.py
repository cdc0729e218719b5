"""Lets any number of requests wait for a table's next commit, at the cost of one."""

import asyncio
from collections.abc import Callable

from sharing_server import threads
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.table import Table


class Watcher:
    """Polls one table for as long as any request waits for its next commit."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._waiters: dict[asyncio.Event, Callable[[LatestSnapshot], bool]] = {}
        self._watching: asyncio.Task[None] | None = None

    async def wait_past(
        self,
        snapshot: LatestSnapshot,
        version: int,
        interval: float,
        is_called_off: Callable[[], bool] = lambda: False,
    ) -> None:
        """Returns once the table has passed a version, gone back, or been replaced.

        It also returns once `is_called_off`, which it asks at every check of the table.
        """

        def is_over(now: LatestSnapshot) -> bool:
            is_same_log = now.generation == snapshot.generation
            is_same_table = now.configuration.id == snapshot.configuration.id
            has_moved = not snapshot.version <= now.version <= version
            return has_moved or not (is_same_log and is_same_table) or is_called_off()

        woken = asyncio.Event()
        self._waiters[woken] = is_over
        if self._watching is None or self._watching.done():
            self._watching = threads.start_shared(self._watch(interval))
        try:
            await woken.wait()
        finally:
            del self._waiters[woken]

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    def wake_all(self) -> None:
        for woken in self._waiters:
            woken.set()

    async def _watch(self, interval: float) -> None:
        while self._waiters:
            await asyncio.sleep(interval)
            try:
                snapshot = await self._table.latest_snapshot()
            except Exception:
                self.wake_all()  # Each then looks for itself, and reports what it finds.
                continue
            for woken, is_over in self._waiters.items():
                if is_over(snapshot):
                    woken.set()
