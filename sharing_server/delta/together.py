"""Runs the parts of one load side by side."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def all_of(parts: Iterable[Awaitable[T]]) -> list[T]:
    """Unlike `asyncio.gather`, stops the others when one fails. They may have gigabytes to go."""
    tasks = [asyncio.ensure_future(part) for part in parts]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
