"""Answers what a list of column names covers, without going through the list."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

ALL_FIELDS = ".*"
"""The ending of a name under `columns` that means all of a struct's fields, present and future."""


class ColumnList:
    """The entries of `columns`, `hideColumns` or `maskColumns`, in any case."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = {entry.lower() for entry in entries}
        self._columns = {entry.removesuffix(ALL_FIELDS) for entry in self._entries}
        self._sorted = sorted(self._columns)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __contains__(self, entry: str) -> bool:
        return entry.lower() in self._entries

    def covers(self, entry: str) -> bool:
        """Whether this list, as `columns`, shares all that another entry does."""
        name = entry.lower()
        wholes = (struct + ALL_FIELDS for struct in structs_around(name))
        return name in self._entries or not self._entries.isdisjoint(wholes)

    def encloses(self, entry: str) -> bool:
        """Whether this list names an entry's column, or a struct that holds it."""
        name = _column_of(entry)
        return name in self._columns or not self._columns.isdisjoint(structs_around(name))

    def names_part_of(self, entry: str) -> bool:
        """Whether this list names an entry's column, a struct that holds it, or a field of it."""
        return self.encloses(entry) or self.names_a_field_of(entry)

    def names_a_field_of(self, entry: str) -> bool:
        prefix = f"{_column_of(entry)}."
        first = bisect_left(self._sorted, prefix)
        return first < len(self._sorted) and self._sorted[first].startswith(prefix)


def _column_of(entry: str) -> str:
    return entry.lower().removesuffix(ALL_FIELDS)


def structs_around(name: str) -> Iterator[str]:
    """Yields the dotted names of the structs that hold a field, the innermost first."""
    while "." in name:
        name = name.rpartition(".")[0]
        yield name
