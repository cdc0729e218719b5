"""Finds the columns and fields that a policy names.

A name means the column that bears it in the latest version. Earlier versions are matched by
physical path, so that renaming a column does not lift a policy from the past. A name that hides or
masks also means every column that ever bore it.
"""

from collections.abc import Collection, Iterator, Sequence

from sharing_server.config.column_lists import ALL_FIELDS, ColumnList
from sharing_server.config.renames import Renames
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.policy.column_index import PhysicalPath as PhysicalPath
from sharing_server.policy.column_index import dotted_names, fields_in, has_fields, index_of
from sharing_server.policy.refusal import inapplicable

_MOST_NAMES_SUGGESTED = 20


def restricted_by(
    key: str,
    name: str,
    configuration: TableConfiguration,
    latest: TableConfiguration,
    renames: Renames,
) -> list[Column]:
    """Finds a version's columns that bear a name now, or ever bore it or the one shown for it.

    `key` is for error messages.
    """
    now, then = _existing(key, name, latest), index_of(configuration).named(name)
    paths = {column.physical_path for column in (*now, *then)}
    former = map(index_of(latest).once_named, {name, renames.shown(name) if renames else name})
    found = index_of(configuration).at(paths.union(*former))
    # Before the column was added there was nothing to restrict, unless it had a forerunner.
    if not found and not latest.reads_files_of(configuration, allow_drops=False):
        raise inapplicable(f"{key}: {name} was not yet a column")
    return found


def withheld_by(
    name: str, configuration: TableConfiguration, latest: TableConfiguration, renames: Renames
) -> list[Column]:
    """Finds a version's columns that a name under `columnsSince` stands for.

    A released column is shared like any other, so it may since have been renamed or dropped.
    """
    index = index_of(latest)
    if index.named(name) or not (former := index.once_named(name)):
        return restricted_by("columnsSince", name, configuration, latest, renames)
    return index_of(configuration).at(former)


def unlisted_paths(
    names: Collection[str], configuration: TableConfiguration, latest: TableConfiguration
) -> set[PhysicalPath]:
    """Gives the paths of a version's columns and fields that an allow-list leaves out."""
    whole: set[PhysicalPath] = set()
    leaves: set[PhysicalPath] = set()
    listed = ColumnList(names)
    for name in names:
        bare = name.removesuffix(ALL_FIELDS)
        if _is_former_name(bare, listed, latest):
            continue
        found = _existing("columns", bare, latest)
        _require_no_takeover(bare, found[0], listed, latest)
        if len(found) > 1:
            raise inapplicable(f"columns: {bare} could mean {len(found)} columns; rename one")
        if name == bare and has_fields(found[0]):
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
            elif column.physical_path not in leaves or has_fields(column):
                yield column.physical_path

    return set(unlisted(configuration.schema.columns))


def only_column(key: str, name: str, latest: TableConfiguration) -> Column:
    """Finds the one column that bears a name now. `key` is for error messages."""
    if len(found := _existing(key, name, latest)) > 1:
        raise inapplicable(f"{key}: {name} could mean {len(found)} columns; rename one")
    return found[0]


def all_names(columns: Sequence[Column], prefix: str = "") -> Iterator[tuple[str, Column]]:
    """Yields each column and field, structs too, under the name that a policy uses."""
    for column in columns:
        yield prefix + column.name, column
        yield from all_names(fields_in(column), f"{prefix}{column.name}.")


def leaves_named_by(entry: str, configuration: TableConfiguration) -> set[str]:
    """Gives the `dotted_names` that an entry of a policy stands for."""
    index = index_of(configuration)
    return index.leaves_under(c.physical_path for c in index.named(entry.removesuffix(ALL_FIELDS)))


def leaves_once_named(entry: str, configuration: TableConfiguration) -> set[str]:
    """Gives the `dotted_names` that bore an entry's name, and stay hidden or masked by it."""
    index = index_of(configuration)
    return index.leaves_under(index.once_named(entry))


def _require_no_takeover(
    name: str, column: Column, listed: ColumnList, latest: TableConfiguration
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


def _is_former_name(name: str, listed: ColumnList, latest: TableConfiguration) -> bool:
    """Whether an entry names no column, and only allows one that is listed under a newer name."""
    if not latest.former_names.ever or index_of(latest).named(name):
        return False
    return any(
        name.lower() in latest.former_names.ever.get(column.physical_path, ())
        and _is_listed(now, listed)
        for now, column in all_names(latest.schema.columns)
    )


def _is_listed(name: str, listed: ColumnList) -> bool:
    return listed.covers(name) or listed.covers(name + ALL_FIELDS)


def _existing(key: str, name: str, latest: TableConfiguration) -> Sequence[Column]:
    if not (found := index_of(latest).named(name)):
        raise inapplicable(f"{key}: there is no column {name}")
    return found
