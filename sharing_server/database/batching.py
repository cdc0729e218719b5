"""Makes one statement of the like changes that many tasks ask for at about the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from itertools import islice
from typing import Generic, TypeVar

from sharing_server.concurrency import shielded

Change = TypeVar("Change")
Result = TypeVar("Result")
Write = Callable[[dict[str, Change]], Awaitable[Mapping[str, Result]]]
"""A function that makes some changes, by their keys, and gives the result of each that has one."""

_MOST_AT_ONCE = 200


class ChangeBatches(Generic[Change, Result]):
    """The changes that wait. While one statement is under way, those for the next add up."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[tuple[str, Change, asyncio.Future[Result | None]]]] = {}
        self._writers: set[asyncio.Task[None]] = set()

    async def make(
        self, kind: Hashable, write: Write[Change, Result], key: str, change: Change
    ) -> Result | None:
        """Makes one change. All of one `kind` must have the same `write`."""
        result: asyncio.Future[Result | None] = asyncio.get_running_loop().create_future()
        if kind not in self._waiting:
            self._waiting[kind] = []
            writer = asyncio.create_task(self._write_all(kind, write))
            self._writers.add(writer)
            writer.add_done_callback(self._writers.discard)
        self._waiting[kind].append((key, change, result))
        return await shielded(result)

    async def _write_all(self, kind: Hashable, write: Write[Change, Result]) -> None:
        waiting = self._waiting[kind]
        try:
            while waiting:
                changes: dict[str, Change] = {}
                for key, change, _ in islice(waiting, _MOST_AT_ONCE):
                    if key in changes:  # One statement cannot change a row twice.
                        break
                    changes[key] = change
                batch, waiting[: len(changes)] = waiting[: len(changes)], []
                try:
                    results = await write(changes)
                except Exception as error:
                    for _, _, result in batch:
                        result.set_exception(error)
                else:
                    for key, _, result in batch:
                        result.set_result(results.get(key))
        finally:
            del self._waiting[kind]
