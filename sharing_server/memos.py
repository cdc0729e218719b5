"""Remembers what is worked out from a schema, for as long as the schema is in use.

A result is stored on the object that it was worked out from, and so ends with that. Tables are
loaded again and their metadata changes, so a cache of its own would fill up with dead schemas.
Beyond a limit in bytes for the whole process, the results that were used least recently go.
"""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import ref

MOST_BYTES = 128 << 20
_BYTES_PER_RESULT = 32 << 10
_SCHEMAS_PER_RESULT = 4
"""A spec of copies, the largest kind of result, holds about so many versions of its schema."""


class HasMemos(ABC):
    """An object that never changes, and on which `memoized` functions store their results."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """A rough weight."""

    @cached_property
    def memos(self) -> dict[Hashable, "_Memo"]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the results out of a pickle, and out of a copy, which may then be changed."""
        return {name: value for name, value in vars(self).copy().items() if name != "memos"}


@dataclass(eq=False)
class _Memo:
    """One result, and where it is stored."""

    value: Any
    owner: HasMemos
    key: Hashable


class _MemosByUse:
    """The weights of all results, the least recently used first. It keeps none of them alive."""

    def __init__(self) -> None:
        self._weights: OrderedDict[ref[_Memo], int] = OrderedDict()
        self._nbytes = 0
        self._lock = threading.Lock()

    def find(self, owner: HasMemos, key: Hashable) -> _Memo | None:
        with self._lock:
            if memo := owner.memos.get(key):
                self._weights.move_to_end(ref(memo))
            return memo

    def add(self, memo: _Memo) -> _Memo:
        """Stores a result, and gives the one that stands, as another thread may have been first."""
        weight = _BYTES_PER_RESULT + _SCHEMAS_PER_RESULT * memo.owner.nbytes
        with self._lock:
            if (standing := memo.owner.memos.setdefault(memo.key, memo)) is memo:
                self._weights[ref(memo)] = weight
                self._nbytes += weight
                self._trim()
            return standing

    def _trim(self) -> None:
        while self._nbytes > MOST_BYTES and len(self._weights) > 1:
            oldest, weight = self._weights.popitem(last=False)
            self._nbytes -= weight
            if memo := oldest():
                del memo.owner.memos[memo.key]


_by_use = _MemosByUse()

OwnerT = TypeVar("OwnerT", bound=HasMemos)
P = ParamSpec("P")
T = TypeVar("T")


def memoized(work: Callable[Concatenate[OwnerT, P], T]) -> Callable[Concatenate[OwnerT, P], T]:
    """Has a function store its results on its first argument."""

    @wraps(work, updated=())
    def remembering(owner: OwnerT, /, *arguments: P.args, **options: P.kwargs) -> T:
        key = work, arguments, *options.items()
        memo = _by_use.find(owner, key)
        if memo is None:
            memo = _by_use.add(_Memo(work(owner, *arguments, **options), owner, key))
        value: T = memo.value
        return value

    return remembering
