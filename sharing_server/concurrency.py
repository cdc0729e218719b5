"""Runs the parts of one load side by side, and lets go of work that nobody awaits."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


async def all_of(parts: Iterable[Awaitable[T]]) -> list[T]:
    """Awaits some parts side by side, and gives their results in order.

    Unlike `asyncio.gather`, stops the others when one fails. They may have gigabytes to go.
    """
    tasks = [asyncio.ensure_future(part) for part in parts]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def in_parallel(
    work: Callable[[Item], Awaitable[T]], items: Sequence[Item], most: int
) -> list[T]:
    """Gives the result of `work` for each item, in order, with up to `most` under way at once."""
    results, waiting = dict[int, T](), enumerate(items)

    async def take_items() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    await all_of(take_items() for _ in items[:most])
    return [results[index] for index in range(len(items))]


async def shielded(work: Awaitable[T]) -> T:
    """Awaits work that goes on if its waiter is cancelled, and that may then fail unlogged."""
    future = asyncio.ensure_future(work)
    if not future.done():
        future.remove_done_callback(note_outcome)  # One will do, however many wait.
        future.add_done_callback(note_outcome)
    return await asyncio.shield(future)


def abandon(work: asyncio.Future[T] | None) -> None:
    """Cancels work that nobody will await, or if it has failed already keeps asyncio quiet."""
    if work and not work.cancel():
        note_outcome(work)


def note_outcome(work: asyncio.Future[T]) -> None:
    """Marks any failure of finished work as seen, or asyncio would log it."""
    if not work.cancelled():
        work.exception()


class Turnstile:
    """Lets a burst of work through a few at a time, so that other work finds no long queues.

    One that takes long goes on, but makes room for the next, and so stalls nobody.
    """

    def __init__(self, places: int, patience_seconds: float) -> None:
        self._free = asyncio.Semaphore(places)
        self._patience_seconds = patience_seconds

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        await self._free.acquire()
        with ExitStack() as held:
            held.callback(self._free.release)
            timer = asyncio.get_running_loop().call_later(self._patience_seconds, held.close)
            held.callback(timer.cancel)
            yield
