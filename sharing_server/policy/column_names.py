"""Finds the columns and fields that a policy names.

A name means the column that bears it in the latest version. Earlier versions are matched by
physical path, so that renaming a column does not lift a policy from the past. A name that hides or
masks also means every column that ever bore it.
"""

from collections.abc import Collection, Iterator, Sequence

from sharing_server.config.table_options import ALL_FIELDS, covers
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.policy.refusal import inapplicable

PhysicalPath = tuple[str, ...]
"""A column's `physical_path`."""

_MOST_NAMES_SUGGESTED = 20


def restricted_by(
    key: str, name: str, configuration: TableConfiguration, latest: TableConfiguration
) -> list[Column]:
    """Finds a version's columns that bear a name now, or ever bore it.

    `key` is for error messages.
    """
    now, then = _existing(key, name, latest), _named(configuration.schema.columns, name)
    paths = {column.physical_path for column in (*now, *then)}
    paths |= {path for path, names in latest.former_names.ever.items() if name.lower() in names}
    found = [column for column in configuration.schema.walk() if column.physical_path in paths]
    # Before the column was added there was nothing to restrict, unless it had a forerunner.
    if not found and not latest.reads_files_of(configuration, allow_drops=False):
        raise inapplicable(f"{key}: {name} was not yet a column")
    return found


def unlisted_paths(
    names: Collection[str], configuration: TableConfiguration, latest: TableConfiguration
) -> set[PhysicalPath]:
    """Gives the paths of a version's columns and fields that an allow-list leaves out."""
    whole: set[PhysicalPath] = set()
    leaves: set[PhysicalPath] = set()
    for name in names:
        bare = name.removesuffix(ALL_FIELDS)
        if _is_former_name(bare, names, latest):
            continue
        found = _existing("columns", bare, latest)
        _require_no_takeover(bare, found[0], names, latest)
        if len(found) > 1:
            raise inapplicable(f"columns: {bare} could mean {len(found)} columns; rename one")
        if name == bare and _has_fields(found[0]):
            fields = [*dict(dotted_names(fields_in(found[0]), f"{name}."))][:_MOST_NAMES_SUGGESTED]
            raise inapplicable(
                f"columns: {name} has fields, and may get more. List those to share "
                f"({', '.join(fields)}), or write {name}{ALL_FIELDS} for all, now and later"
            )
        (leaves if name == bare else whole).add(found[0].physical_path)

    def unlisted(columns: Sequence[Column]) -> Iterator[PhysicalPath]:
        for column in columns:
            if column.physical_path in whole:
                continue
            if inner := fields_in(column):
                yield from unlisted(inner)
            elif column.physical_path not in leaves or _has_fields(column):
                yield column.physical_path

    return set(unlisted(configuration.schema.columns))


def all_names(columns: Sequence[Column], prefix: str = "") -> Iterator[tuple[str, Column]]:
    """Yields each column and field, structs too, under the name that a policy uses."""
    for column in columns:
        yield prefix + column.name, column
        yield from all_names(fields_in(column), f"{prefix}{column.name}.")


def dotted_names(columns: Sequence[Column], prefix: str = "") -> Iterator[tuple[str, Column]]:
    """Yields each column or field without fields of its own, under the name that a policy uses."""
    for column in columns:
        if inner := fields_in(column):
            yield from dotted_names(inner, f"{prefix}{column.name}.")
        else:
            yield prefix + column.name, column


def leaves_named_by(entry: str, configuration: TableConfiguration) -> set[str]:
    """Gives the `dotted_names` that an entry of a policy stands for."""
    columns = configuration.schema.columns
    paths = [column.physical_path for column in _named(columns, entry.removesuffix(ALL_FIELDS))]
    return {
        name
        for name, leaf in dotted_names(columns)
        if any(leaf.physical_path[: len(path)] == path for path in paths)
    }


def leaves_once_named(entry: str, configuration: TableConfiguration) -> set[str]:
    """Gives the `dotted_names` that bore an entry's name, and stay hidden or masked by it."""
    paths = [
        path for path, names in configuration.former_names.ever.items() if entry.lower() in names
    ]
    return {
        name
        for name, leaf in dotted_names(configuration.schema.columns)
        if any(leaf.physical_path[: len(path)] == path for path in paths)
    }


def fields_in(column: Column) -> Sequence[Column]:
    """Gives a struct's fields, also if it is the element of an array or the value of a map."""
    if column.type == "struct":
        return column.children
    if column.type == "array" or (column.type == "map" and not _has_fields(column.children[0])):
        return fields_in(column.children[-1])
    return ()


def _require_no_takeover(
    name: str, column: Column, listed: Collection[str], latest: TableConfiguration
) -> None:
    """Refuses a column that was private, and has since taken the name of one that was listed."""
    former = latest.former_names.under_a_policy
    others = (names for path, names in former.items() if path != column.physical_path)
    unlisted = [old for old in former.get(column.physical_path, ()) if not _is_listed(old, listed)]
    if unlisted and any(name.lower() in names for names in others):
        raise inapplicable(
            f"columns: {name} is another column than it was, which was called {min(unlisted)}. "
            f"If that may be shared, list {min(unlisted)} as well, or give it a name of its own"
        )


def _is_former_name(name: str, listed: Collection[str], latest: TableConfiguration) -> bool:
    """Whether an entry names no column, and only allows one that is listed under a newer name."""
    if not latest.former_names.ever or any(_named(latest.schema.columns, name)):
        return False
    return any(
        name.lower() in latest.former_names.ever.get(column.physical_path, ())
        and _is_listed(now, listed)
        for now, column in all_names(latest.schema.columns)
    )


def _is_listed(name: str, listed: Collection[str]) -> bool:
    return any(covers(entry, name) or covers(entry, name + ALL_FIELDS) for entry in listed)


def _has_fields(column: Column) -> bool:
    is_collection = column.type in ("array", "map")
    return column.type == "struct" or (is_collection and any(map(_has_fields, column.children)))


def _existing(key: str, name: str, latest: TableConfiguration) -> list[Column]:
    if not (found := [*_named(latest.schema.columns, name)]):
        raise inapplicable(f"{key}: there is no column {name}")
    return found


def _named(columns: Sequence[Column], name: str) -> Iterator[Column]:
    """Yields the columns that a dotted name may mean.

    There can be several, as a name may hold periods of its own.
    """
    for column in columns:
        if (own := column.name.lower()) == name.lower():
            yield column
        elif name.lower().startswith(f"{own}."):
            yield from _named(fields_in(column), name.lower().removeprefix(f"{own}."))
