"""Lets any number of requests wait for a table's next commit, at the cost of one."""

import asyncio

from sharing_server.delta.table import Head, Table


class Watcher:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._waiters: dict[asyncio.Event, tuple[str, range]] = {}
        self._watching: asyncio.Task[None] | None = None

    async def wait_past(self, head: Head, version: int, interval: float) -> None:
        """Returns once the table has passed a version, gone back, or been replaced."""
        woken = asyncio.Event()
        self._waiters[woken] = (head.definition.id, range(head.version, version + 1))
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch(interval))
        try:
            await woken.wait()
        finally:
            del self._waiters[woken]

    def wake_all(self) -> None:
        for woken in self._waiters:
            woken.set()

    async def _watch(self, interval: float) -> None:
        while self._waiters:
            await asyncio.sleep(interval)
            try:
                head = await self._table.head()
            except Exception:
                self.wake_all()  # Each then looks for itself, and reports what it finds.
                continue
            for woken, (table_id, unremarkable) in self._waiters.items():
                if head.version not in unremarkable or head.definition.id != table_id:
                    woken.set()
