"""A cache, bounded in bytes, in which concurrent requests share one load."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sharing_server import threads
from sharing_server.concurrency import shielded

_ENTRY_OVERHEAD_BYTES = 1_000


class Weighed(Protocol):
    """Something that knows how much memory it takes."""

    @property
    def nbytes(self) -> int: ...


class Cacheable(Protocol):
    """A value that the cache can hold."""

    def memory_parts(self) -> Sequence[Weighed]:
        """Gives the parts that take up memory. One that several values share is counted once."""


T = TypeVar("T", bound=Cacheable)


@dataclass
class _Charge:
    holders: int = 0
    nbytes: int = 0


class Cache:
    """Keeps the values that were used last, up to a number of bytes."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._loads: dict[Hashable, asyncio.Task[Any]] = {}
        self._charges: dict[int, _Charge] = {}

    def __contains__(self, key: Hashable) -> bool:
        """Whether a value is here or being loaded."""
        return key in self._values or key in self._loads

    def peek(self, key: Hashable) -> Any | None:
        """Gives a key's value if it is here, without loading it or counting that as a use."""
        return self._values.get(key)

    async def get(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Gives the value of a key, loaded if need be.

        A load outlives a caller who gives up, so a retry finds it done. Errors are not kept.
        """
        if key in self._values:
            value: T = self._values[key]
            self._values.move_to_end(key)
            self._weigh(value, holders=0)  # Pieces grow as queries derive things from them.
            self._trim()
            return value
        if key not in self._loads:
            self._loads[key] = threads.start_shared(load())
            self._loads[key].add_done_callback(lambda task: self._keep(key, task))
        loading: asyncio.Task[T] = self._loads[key]
        return await shielded(loading)

    def drop(self, key: Hashable) -> None:
        if key in self._values:
            self._weigh(self._values.pop(key), holders=-1)

    def drop_where(self, is_unwanted: Callable[[Hashable], bool]) -> None:
        for key in list(filter(is_unwanted, self._values)):
            self.drop(key)

    def clear(self) -> None:
        for key in list(self._values):
            self.drop(key)

    def _keep(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        del self._loads[key]
        if not task.cancelled() and task.exception() is None:
            self._values[key] = task.result()
            self._weigh(task.result(), holders=1)
            self._trim()

    def _weigh(self, value: Cacheable, holders: int) -> None:
        self.nbytes += holders * _ENTRY_OVERHEAD_BYTES
        for piece in value.memory_parts():
            charge = self._charges.setdefault(id(piece), _Charge())
            charge.holders += holders
            nbytes = piece.nbytes if charge.holders else 0
            self.nbytes += nbytes - charge.nbytes
            charge.nbytes = nbytes
            if not charge.holders:
                del self._charges[id(piece)]

    def _trim(self) -> None:
        # The newest value stays even if it alone is too large, or its table could not be paged.
        while self.nbytes > self.max_bytes and len(self._values) > 1:
            self.drop(next(iter(self._values)))
