"""Looks a version's columns up by name and by path, so that wide tables cost no more per name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.memos import memoized

PhysicalPath = tuple[str, ...]
"""A column's `physical_path`."""


class ColumnIndex:
    """One version's columns and fields, under all that a policy may find them by."""

    def __init__(self, configuration: TableConfiguration) -> None:
        self._named: dict[str, list[Column]] = defaultdict(list)
        self._once_named: dict[str, list[PhysicalPath]] = defaultdict(list)
        self._positions: dict[PhysicalPath, list[int]] = defaultdict(list)
        self._leaves: dict[PhysicalPath, set[str]] = defaultdict(set)
        self._columns = [*configuration.schema.walk()]
        self._add_names(configuration.schema.columns, "")
        for position, column in enumerate(self._columns):
            self._positions[column.physical_path].append(position)
        for name, leaf in dotted_names(configuration.schema.columns):
            for depth in range(len(leaf.physical_path)):
                self._leaves[leaf.physical_path[: depth + 1]].add(name)
        for path, names in configuration.former_names.ever.items():
            for name in names:
                self._once_named[name].append(path)

    def named(self, name: str) -> Sequence[Column]:
        """Gives the columns that a dotted name may mean.

        There can be several, as a name may hold periods of its own.
        """
        return self._named.get(name.lower(), ())

    def once_named(self, name: str) -> Sequence[PhysicalPath]:
        """Gives the paths of the columns that bore a name in some earlier version."""
        return self._once_named.get(name.lower(), ())

    def at(self, paths: Iterable[PhysicalPath]) -> list[Column]:
        """Gives the columns at some paths, in the schema's order."""
        positions = {position for path in paths for position in self._positions.get(path, ())}
        return [self._columns[position] for position in sorted(positions)]

    def leaves_under(self, paths: Iterable[PhysicalPath]) -> set[str]:
        """Gives the `dotted_names` that lie at or below some paths."""
        return {name for path in paths for name in self._leaves.get(path, ())}

    def _add_names(self, columns: Sequence[Column], prefix: str) -> None:
        for column in columns:
            name = prefix + column.name.lower()
            self._named[name].append(column)
            self._add_names(fields_in(column), f"{name}.")


index_of = memoized(ColumnIndex)


def dotted_names(columns: Sequence[Column], prefix: str = "") -> Iterator[tuple[str, Column]]:
    """Yields each column or field without fields of its own, under the name that a policy uses."""
    for column in columns:
        if inner := fields_in(column):
            yield from dotted_names(inner, f"{prefix}{column.name}.")
        else:
            yield prefix + column.name, column


def fields_in(column: Column) -> Sequence[Column]:
    """Gives a struct's fields, also if it is the element of an array or the value of a map."""
    if column.type == "struct":
        return column.children
    if column.type == "array" or (column.type == "map" and not has_fields(column.children[0])):
        return fields_in(column.children[-1])
    return ()


def has_fields(column: Column) -> bool:
    is_collection = column.type in ("array", "map")
    return column.type == "struct" or (is_collection and any(map(has_fields, column.children)))
