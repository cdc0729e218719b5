"""A list of values that may be long, and yet costs a request no more than a short one."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

T = TypeVar("T")


class ValueList(tuple[str, ...]):
    """Distinct texts in sorted order, which keep their hash and what is derived from them."""

    @staticmethod
    def of(texts: Iterable[str]) -> "ValueList":
        """Gives the list of some texts: the very same object, if it was lately asked for."""
        return _shared(tuple(texts))

    def derived(self, key: Hashable, derive: Callable[[], T]) -> T:
        """Keeps `derive()` under a key, or else its ValueError. Threads may both derive it."""
        if key not in self._derived:
            try:
                self._derived[key] = derive(), None
            except (ValueError, ArithmeticError) as error:
                self._derived[key] = None, str(error)
        value: T
        value, fault = self._derived[key]
        if fault is not None:
            raise ValueError(fault)
        return value

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the texts, as another process hashes them differently."""
        return ValueList, (tuple(self),)

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    @cached_property
    def _derived(self) -> dict[Hashable, tuple[Any, str | None]]:
        return {}


@lru_cache(maxsize=1024)
def _shared(texts: tuple[str, ...]) -> ValueList:
    return ValueList(sorted(set(texts)))
