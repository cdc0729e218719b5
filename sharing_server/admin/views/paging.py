"""Pages of a listing. A token holds the last key, so changes between pages skip nothing."""

import heapq
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Self, TypeVar

import orjson
from pydantic import Field

from sharing_server.admin.definitions import DefinedIn
from sharing_server.config.document import Section
from sharing_server.errors import InvalidRequest
from sharing_server.paging import Page, cut_page

T = TypeVar("T")

MOST_RESULTS = 1000
_FOREIGN_TOKEN = "The pageToken is not of this listing. Start again without it."


class Paging(Section):
    """Which page of a listing is wanted."""

    max_results: int = Field(default=100, ge=1, le=MOST_RESULTS)
    page_token: str = ""

    def after(self, length: int) -> list[str] | None:
        """Gives the key of the previous page's last item, in `length` parts, or None at first."""
        if not self.page_token:
            return None
        with suppress(ValueError):
            key = orjson.loads(urlsafe_b64decode(self.page_token + "=="))
            if isinstance(key, list) and len(key) == length and all(map(_is_text, key)):
                return key
        raise InvalidRequest(_FOREIGN_TOKEN)

    def number_after(self) -> int | None:
        """Gives the key of the previous page's last item, where a listing's key is a number."""
        if (key := self.after(1)) and not re.fullmatch("[0-9]{1,18}", key[0]):
            raise InvalidRequest(_FOREIGN_TOKEN)
        return int(key[0]) if key else None

    def page(self, items: Sequence[T], key: Callable[[T], Sequence[str]]) -> Page[T]:
        """Makes a page of the items after the token. Pass one more than fit, if there is one."""

        return cut_page(items, self.max_results, lambda end: self.token_after(key(items[end - 1])))

    @staticmethod
    def token_after(key: Sequence[str]) -> str:
        return urlsafe_b64encode(orjson.dumps(key)).decode().rstrip("=")

    def page_of_keys(self, keys: Iterable[str]) -> Page[str]:
        """Picks the wanted page from all of a listing's keys, which may be in any order."""
        (after,) = self.after(1) or [""]
        first = heapq.nsmallest(self.max_results + 1, (key for key in keys if key > after))
        return self.page(first, lambda key: [key])

    async def all_pages(self, read: Callable[[Self], Awaitable[Page[T]]]) -> AsyncIterator[list[T]]:
        """Yields the items of this page and of each one after it."""
        token: str | None = self.page_token
        while token is not None:
            page = await read(
                self.model_copy(update={"page_token": token, "max_results": MOST_RESULTS})
            )
            yield page.items
            token = page.next_page_token


class Search(Paging):
    """A page of the items that contain some text."""

    search: str = Field(default="", max_length=255)
    """The text to look for, in any case."""

    def finds(self, *texts: str) -> bool:
        """Whether any of some texts contains the search text. An empty search finds all."""
        wanted = self.search.strip().lower()
        return not wanted or any(wanted in text.lower() for text in texts)


class Listing(Search):
    """A page of shares, schemas, tables or recipients."""

    source: DefinedIn | None = None


def _is_text(part: object) -> bool:
    return isinstance(part, str) and "\0" not in part
