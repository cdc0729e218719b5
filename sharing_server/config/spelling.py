"""Finds the key that a misspelt one was meant to be."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_LEAST_LIKENESS = 0.7
_LONGEST_KEY = 100


def respelled(typed: str, known: Iterable[str]) -> str | None:
    """Gives the known key that a typed one misspells, if any. Only typos count, word for word.

    `allowColumns` is as near to `hideColumns` as many a typo is, and whoever took that advice
    would share just the columns that were meant to stay private.
    """
    if len(typed) > _LONGEST_KEY:
        return None
    words, candidates = _words(typed), []
    for key in known:
        if "".join(words) == key.lower():
            return key
        if len(words) == len(_words(key)) and all(map(_is_typo, words, _words(key))):
            candidates.append(key)
    return max(candidates, key=lambda key: _likeness(typed, key), default=None)


def _words(key: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])s?|[A-Z]?[a-z0-9]+", key)]


def _is_typo(typed: str, word: str) -> bool:
    """Whether a typed word is a typo of another.

    The first letter must match, as another may be a prefix that negates, as in `unhide` or
    `disallow`.
    """
    return typed[0] == word[0] and _likeness(typed, word) >= _LEAST_LIKENESS


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
