"""Lets any number of requests wait for a table's next commit, at the cost of one."""

import asyncio

from sharing_server import threads
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.delta.table import Table


class Watcher:
    """Polls one table for as long as any request waits for its next commit."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._waiters: dict[asyncio.Event, tuple[str, range]] = {}
        self._watching: asyncio.Task[None] | None = None

    async def wait_past(self, snapshot: LatestSnapshot, version: int, interval: float) -> None:
        """Returns once the table has passed a version, gone back, or been replaced."""
        woken = asyncio.Event()
        self._waiters[woken] = (snapshot.configuration.id, range(snapshot.version, version + 1))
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
            for woken, (table_id, unremarkable) in self._waiters.items():
                if snapshot.version not in unremarkable or snapshot.configuration.id != table_id:
                    woken.set()
