"""Recognises a sought text in a least or greatest value that a writer has cut short.

Spark keeps 32 characters, and adds a high one to a greatest value. `deltalake` keeps the whole
characters within 64 bytes, and raises the last one of a greatest value. Iceberg's writers do that
with 16 characters, unless a table says otherwise.
"""

from collections.abc import Iterable

from sharing_server.erasure.criterion import TELLING_LENGTH

_ADDED_BY_SPARK = "\x7f\ufffd\U0010ffff"
_KEPT_CHARACTERS = (16, 32)
_KEPT_BYTES = range(61, 65)


class CutBounds:
    """The beginnings of the sought texts that are too long for statistics."""

    def __init__(self, texts: Iterable[str] = (), lengths: Iterable[int] = ()) -> None:
        """Takes the texts, and any lengths to which the table cuts besides the usual ones."""
        self._lengths = {*_KEPT_CHARACTERS, *(each for each in lengths if each >= TELLING_LENGTH)}
        self._texts = {
            beginning: text
            for text in texts
            for length in range(min(len(text), max(*self._lengths, *_KEPT_BYTES) + 1))
            if (beginning := self._beginning(text[:length]))
        }

    def __bool__(self) -> bool:
        return bool(self._texts)

    def whole(self, bound: object) -> object:
        """Gives the sought text that a bound may have been cut from, or else the bound."""
        return self._texts.get(self._beginning(bound), bound) if isinstance(bound, str) else bound

    def disregard(self, bounds: Iterable[str]) -> None:
        """Forgets the beginnings that other rows have too, as all addresses of one site do."""
        for bound in bounds:
            self._texts.pop(self._beginning(bound), None)

    def _beginning(self, bound: str) -> str:
        """Gives the part of a bound that is surely a value's own. Empty if it cannot be cut."""
        kept = bound.rstrip(_ADDED_BY_SPARK)
        is_cut = len(kept) in self._lengths or len(kept.encode(errors="replace")) in _KEPT_BYTES
        return kept[:-1].lower() if is_cut else ""
