"""Finds the columns and fields that a policy names.

A name means the column that bears it in the latest version. Earlier versions are matched by
physical path, so that renaming a column does not lift a policy from the past.
"""

from collections.abc import Collection, Iterator, Sequence

from sharing_server.config.table_options import ALL_FIELDS
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.policy.refusal import inapplicable

Path = tuple[str, ...]
"""A column's `physical_path`."""

_MOST_NAMES_SUGGESTED = 20


def restricted_by(
    key: str, name: str, configuration: TableConfiguration, latest: TableConfiguration
) -> list[Column]:
    """A version's columns that bear a name now, or bore it then. `key` is for error messages."""
    now, then = _existing(key, name, latest), _named(configuration.schema.columns, name)
    paths = {column.physical_path for column in (*now, *then)}
    found = [column for column in configuration.schema.walk() if column.physical_path in paths]
    # Before the column was added there was nothing to restrict, unless it had a forerunner.
    if not found and not latest.reads_files_of(configuration, allow_drops=False):
        raise inapplicable(f"{key}: {name} was not yet a column")
    return found


def unlisted_paths(
    names: Collection[str], configuration: TableConfiguration, latest: TableConfiguration
) -> set[Path]:
    """Of a version's columns and fields, those that an allow-list leaves out."""
    whole: set[Path] = set()
    leaves: set[Path] = set()
    for name in names:
        found = _existing("columns", bare := name.removesuffix(ALL_FIELDS), latest)
        if len(found) > 1:
            raise inapplicable(f"columns: {bare} could mean {len(found)} columns; rename one")
        if name == bare and _has_fields(found[0]):
            fields = [*dict(dotted_names(fields_in(found[0]), f"{name}."))][:_MOST_NAMES_SUGGESTED]
            raise inapplicable(
                f"columns: {name} has fields, and may get more. List those to share "
                f"({', '.join(fields)}), or write {name}{ALL_FIELDS} for all, now and later"
            )
        (leaves if name == bare else whole).add(found[0].physical_path)

    def unlisted(columns: Sequence[Column]) -> Iterator[Path]:
        for column in columns:
            if column.physical_path in whole:
                continue
            if inner := fields_in(column):
                yield from unlisted(inner)
            elif column.physical_path not in leaves or _has_fields(column):
                yield column.physical_path

    return set(unlisted(configuration.schema.columns))


def dotted_names(columns: Sequence[Column], prefix: str = "") -> Iterator[tuple[str, Column]]:
    """Each column or field that has no fields of its own, under the name that a policy uses."""
    for column in columns:
        if inner := fields_in(column):
            yield from dotted_names(inner, f"{prefix}{column.name}.")
        else:
            yield prefix + column.name, column


def leaves_named_by(entry: str, configuration: TableConfiguration) -> set[str]:
    """Those of `dotted_names` that an entry of a policy stands for."""
    columns = configuration.schema.columns
    paths = [column.physical_path for column in _named(columns, entry.removesuffix(ALL_FIELDS))]
    return {
        name
        for name, leaf in dotted_names(columns)
        if any(leaf.physical_path[: len(path)] == path for path in paths)
    }


def fields_in(column: Column) -> Sequence[Column]:
    """A struct's fields, also if it is the element of an array or the value of a map."""
    if column.type == "struct":
        return column.children
    if column.type == "array" or (column.type == "map" and not _has_fields(column.children[0])):
        return fields_in(column.children[-1])
    return ()


def _has_fields(column: Column) -> bool:
    is_collection = column.type in ("array", "map")
    return column.type == "struct" or (is_collection and any(map(_has_fields, column.children)))


def _existing(key: str, name: str, latest: TableConfiguration) -> list[Column]:
    if not (found := [*_named(latest.schema.columns, name)]):
        raise inapplicable(f"{key}: there is no column {name}")
    return found


def _named(columns: Sequence[Column], name: str) -> Iterator[Column]:
    """The columns that a dotted name may mean: several, as a name may hold periods of its own."""
    for column in columns:
        if (own := column.name.lower()) == name.lower():
            yield column
        elif name.lower().startswith(f"{own}."):
            yield from _named(fields_in(column), name.lower().removeprefix(f"{own}."))
