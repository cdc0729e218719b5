"""Runs the parts of one load side by side, and lets go of work that nobody awaits."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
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


def abandon(work: asyncio.Future[T] | None) -> None:
    """Cancels work that nobody will await, or if it has failed already keeps asyncio quiet."""
    if work and not work.cancel():
        note_outcome(work)


def note_outcome(work: asyncio.Future[T]) -> None:
    """Marks any failure of finished work as seen, or asyncio would log it."""
    if not work.cancelled():
        work.exception()
