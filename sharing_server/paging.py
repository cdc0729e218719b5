"""Cuts one page out of a listing. What a page's token holds is up to each wire format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some items of a listing."""

    items: list[T]
    next_page_token: str | None
    """The token that asks for the next page. None on the last page."""


def cut_page(rest: Sequence[T], size: int | None, token: Callable[[int], str]) -> Page[T]:
    """Takes the first items of a listing's rest, which has more than `size` if there are more.

    `token` makes the next page's token from the index of that page's first item.
    """
    if size is None or len(rest) <= size:
        return Page([*rest], None)
    return Page([*rest[:size]], token(size))
