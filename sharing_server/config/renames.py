"""Translates between the names that a table's columns bear and those that recipients see."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

_CHANGE_COLUMNS = ("_change_type", "_commit_version", "_commit_timestamp")
_KEYWORDS = {"and", "or", "not", "in", "is", "null", "true", "false", "like", "between", "as"}
_WORD = r"[^\W\d]\w*"
_NAME = rf"(?:{_WORD}|`(?:[^`]|``)+`)"
_SQL_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|--[^\n]*|/\*.*?\*/|\$\{[^}]*\}|\d\w*"""
    rf"""|{_WORD}(?=\s*[('"])|(?P<column>{_NAME}(?:\.{_NAME})*)""",
    re.DOTALL,
)


@dataclass(frozen=True)
class Renames:
    """A table's `renameColumns`. A policy's other keys may call a renamed column by either name."""

    names: tuple[tuple[str, str], ...] = ()
    """Each column's dotted name in lower case, and the name to show, without its parents'."""

    @classmethod
    def of(cls, written: Mapping[str, str]) -> Self:
        pairs = (
            (key.lower(), name.rpartition(".")[2] if "." in key else name)
            for key, name in written.items()
        )
        return cls(tuple(sorted(pairs)))

    def __bool__(self) -> bool:
        return bool(self.names)

    def current(self, name: str) -> str:
        """Gives a dotted name as the table has it now, in lower case."""
        return ".".join(self.current_path(name.split(".")))

    def shown(self, name: str) -> str:
        """Gives a dotted name as recipients see it, in lower case."""
        return ".".join(self.shown_path(name.split("."))).lower()

    def current_path(self, path: Sequence[str]) -> tuple[str, ...]:
        found: list[str] = []
        for name in map(str.lower, path):
            if ".".join([*found, name]) not in self._shown:
                name = self._current.get((".".join(found), name), name)
            found.append(name)
        return tuple(found)

    def shown_path(self, path: Sequence[str]) -> tuple[str, ...]:
        current = self.current_path(path)
        return tuple(
            self._shown.get(".".join(current[: depth + 1]), name)
            for depth, name in enumerate(current)
        )

    @cached_property
    def _shown(self) -> dict[str, str]:
        return dict(self.names)

    @cached_property
    def _current(self) -> dict[tuple[str, str], str]:
        """Each renamed column's own name, by its parent's dotted name and the name shown."""
        parts = ((*key.rpartition("."), shown) for key, shown in self.names)
        return {(parent, shown.lower()): own for parent, _, own, shown in parts}


def checked_renames(written: dict[str, str]) -> dict[str, str]:
    """Gives `renameColumns` back, or raises ValueError for what no table could make right."""
    renames, taken = Renames.of(written), dict[str, str]()
    for key, name in written.items():
        if not all(part.strip() and part != "*" for part in f"{key}.{name}".split(".")):
            raise ValueError(f'"{key}: {name}" needs the name of one column on either side')
        shown = renames.shown(key)
        if "." in key and "." in name and renames.shown(name) != shown:
            raise ValueError(f"{key} cannot be shown as {name}, as a field stays in its struct")
        if shown in _CHANGE_COLUMNS:
            raise ValueError(f"{name} is a column of the change feed; choose another name")
        if taken.setdefault(shown, key) != key:
            raise ValueError(f"{taken[shown]} and {key} would both be shown as {name}")
    return written


def renamed_sql(sql: str, rename: Callable[[Sequence[str]], Sequence[str]]) -> str:
    """Gives a filter's text with other paths for its columns, and all else as it was written.

    It is for comparing filters. One that is applied is renamed as a tree of conditions.
    """

    def respelled(written: str, name: str) -> str:
        if _unquoted(written).lower() == name.lower():
            return written
        is_bare = written[0] != "`" and re.fullmatch(_WORD, name) and name.lower() not in _KEYWORDS
        return name if is_bare else f"`{name.replace('`', '``')}`"

    def renamed(token: re.Match[str]) -> str:
        if not token["column"] or token[0].lower() in _KEYWORDS:
            return token[0]
        written = re.findall(_NAME, token[0])
        return ".".join(map(respelled, written, rename([*map(_unquoted, written)])))

    return _SQL_TOKEN.sub(renamed, sql)


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name[0] == "`" else name
