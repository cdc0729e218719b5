"""What serving and working processes have in common: their tasks, their children and their end."""

import asyncio
import multiprocessing
import signal
from collections.abc import Callable, Coroutine, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

from sharing_server.api.reloading import LOOK_SECONDS

BackgroundTask = Coroutine[Any, Any, Any]


async def run_beside(main: BackgroundTask, others: Sequence[BackgroundTask]) -> None:
    """Runs tasks until the main one ends, or any fails, and then waits for the rest to stop."""
    first = asyncio.create_task(main)
    tasks = {first, *map(asyncio.create_task, others)}
    try:
        while first in tasks:
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def start_child(main: Callable[..., None], *arguments: object) -> BaseProcess:
    # Forking would copy the threads of pyarrow and obstore in a broken state.
    child = multiprocessing.get_context("spawn").Process(target=main, args=arguments)
    child.start()
    return child


async def stop_when_orphaned() -> None:
    """Stops this process once its parent has ended, as when that was killed."""
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive():
        await asyncio.sleep(LOOK_SECONDS)
    signal.raise_signal(signal.SIGTERM)
