"""The one way to a thread. It owns every pool, and gives each recipient only a share of one.

`blocking` is for calls that wait, as for a disk. `compute` is for those that work, at a cost that
a recipient can choose. Both know the recipient from `recipient_at_work`.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from sharing_server.concurrency import shielded
from sharing_server.turns import recipient_at_work, turn

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_is_shared: ContextVar[bool] = ContextVar("is_shared", default=False)
"""Whether other recipients may be waiting for this task too."""
_THREADS_FOR_SHARED_WORK = min(8, max(4, os.cpu_count() or 1))
_HANDFUL = 8


class Pool:
    """Some threads, of which one recipient can keep only `per_recipient` busy."""

    def __init__(self, name: str, threads: int, per_recipient: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._per_recipient = per_recipient
        self._queues: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, work: Callable[[], T], queue: asyncio.Semaphore | None = None) -> T:
        """Calls a function on a thread, once it has a place in `queue` or else in its recipient's.

        A caller that gives up does not free the place. Otherwise a recipient could take every
        thread by hanging up.
        """
        loop, places = asyncio.get_running_loop(), queue or self._queue_of_recipient()
        if places is None:
            return await loop.run_in_executor(self._executor, copy_context().run, work)
        await places.acquire()
        running = loop.run_in_executor(self._executor, copy_context().run, work)
        running.add_done_callback(lambda _: places.release())
        return await shielded(running)

    def map(self, work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """Calls a function for each item, on one recipient's share of the threads. Blocks."""
        size = max(1, -(-len(items) // self._per_recipient))
        runs = [items[start : start + size] for start in range(0, len(items), size)]
        done = self._executor.map(lambda run: [work(item) for item in run], runs)
        return [result for results in done for result in results]

    def _queue_of_recipient(self) -> asyncio.Semaphore | None:
        """Gives the queue of the recipient at work, or None for the server's own work.

        A queue lasts while some call holds it.
        """
        if (recipient := recipient_at_work.get()) is None:
            return None
        is_shared = _is_shared.get()
        places = max(self._per_recipient, _THREADS_FOR_SHARED_WORK if is_shared else 0)
        key = asyncio.get_running_loop(), recipient, is_shared
        return self._queues.setdefault(key, asyncio.Semaphore(places))


_WAITING = Pool("blocking", 32, per_recipient=8)
_COMPUTING = Pool("computing", 32, per_recipient=2)
REPLIES = Pool("replies", 2, per_recipient=1)
"""The pool that joins the lines of replies.

More threads would only take the interpreter from the event loop.
"""
SLOW_REPLIES = Pool("slow replies", 8, per_recipient=2)
"""The pool that joins lines whose URLs are slow to sign, so that those hold up no others."""
SIGNING = Pool("signing", 64, per_recipient=16)
"""The pool for RSA signatures: a millisecond each with a key at hand, or else a call to Google."""
PAGES = Pool("pages", 4, per_recipient=1)
"""The pool that builds the pages of the console and the portal."""
DOWNLOADS = Pool("downloads", 16, per_recipient=8)
LOOKUPS = Pool("lookups", 256, per_recipient=2)
"""The pool that looks up the hosts of webhooks and destinations, many of which may hang."""


def store_pool() -> Pool:
    """Makes threads for one store's calls for credentials, so that a hang stops no other store."""
    return Pool("store", 4, per_recipient=2)


def database_pool() -> Pool:
    """Makes threads for one database, so that a hang takes no others."""
    return Pool("database", 8, per_recipient=4)


def own_threads(count: int) -> Executor:
    """Makes threads for one piece of blocking work, which shuts them down when it ends."""
    return ThreadPoolExecutor(count)


async def blocking(function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """Calls a function that waits for a disk or a network, on a thread."""
    return await _WAITING.run(partial(function, *arguments, **options))


async def compute(function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """Calls a function that keeps a core busy, on one of its recipient's few threads."""
    return await _COMPUTING.run(partial(function, *arguments, **options))


async def compute_over(
    files: int, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs
) -> T:
    """Does as `compute` for work on so many files' actions, but for a handful on the spot.

    Going to a thread and back costs more than that work, which a commit's followers all repeat.
    """
    if files <= _HANDFUL:
        return function(*arguments, **options)
    return await compute(function, *arguments, **options)


async def compute_in_steps(steps: Iterator[T]) -> AsyncIterator[T]:
    """Yields the items of an iterator that is slow to advance. Each step is one turn."""

    def step() -> list[T]:
        with turn():
            return next(([item] for item in steps), [])

    while found := await compute(step):
        yield found[0]


def start_shared(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Starts a task that other recipients may come to wait for, such as loading a table.

    It queues apart from its recipient's own work, so that the others never wait behind that.
    """
    context = copy_context()
    context.run(_is_shared.set, True)
    return asyncio.create_task(work, context=context)
