"""Fits `renameColumns` to a version. A renamed column is followed back by its physical path."""

from collections.abc import Sequence
from dataclasses import replace

from sharing_server.config.conditions import Operand, with_operands
from sharing_server.config.renames import Renames
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.memos import memoized
from sharing_server.policy.column_index import PhysicalPath, index_of
from sharing_server.policy.column_names import only_column
from sharing_server.policy.refusal import inapplicable
from sharing_server.policy.row_filter import RewrittenFilter, RowFilter


@memoized
def once_renamed(latest: TableConfiguration, renames: Renames) -> TableConfiguration:
    """Gives the latest configuration as it will be once the provider has made all the renames.

    So the key can be set first, and no request comes between a rename and its entry.
    """
    for name, own in renames.names if latest.mapped else ():  # A struct comes before its fields.
        parent, period, new_name = name.rpartition(".")
        index = index_of(latest)
        if not index.named(name) and len(found := index.named(parent + period + own)) == 1:
            path, former = found[0].physical_path, latest.former_names
            ever = {**former.ever, path: former.ever.get(path, frozenset()) | {renames.shown(name)}}
            latest = latest.with_column_names({path: new_name})
            latest = latest.with_former_names(former._replace(ever=ever))
    return latest


def shown_names(
    renames: Renames, configuration: TableConfiguration, latest: TableConfiguration
) -> dict[PhysicalPath, str]:
    """Gives the names to show for those of a version's columns that bear others in the log."""
    names = _names_by_path(renames, latest)
    _require_no_clash(latest.schema.columns, names)
    _require_no_clash(configuration.schema.columns, names)
    columns = index_of(configuration).at(names)
    return {c.physical_path: name for c in columns if (name := names[c.physical_path]) != c.name}


def filter_in(
    filter: RowFilter,
    renames: Renames,
    configuration: TableConfiguration,
    latest: TableConfiguration,
) -> RowFilter:
    """Gives a filter with the names that its renamed columns bear in one version."""
    renamed = index_of(configuration).at(_names_by_path(renames, latest))
    logged = {column.physical_path: column.name.lower() for column in renamed}

    def as_logged(operand: Operand) -> Operand:
        current = renames.current_path(operand.path)
        columns = [latest.schema.find(current[: depth + 1]) for depth in range(len(current))]
        path = tuple(
            logged.get(column.physical_path, name) if column else name
            for column, name in zip(columns, current, strict=True)
        )
        then, now = configuration.schema.find(path), columns[-1]
        if then and (now is None or now.physical_path != then.physical_path):
            raise inapplicable(f"rowFilter: {then.name} has since become another column")
        return replace(operand, path=path)

    condition = with_operands(filter.condition, as_logged)
    return RewrittenFilter(filter.sql, filter.properties, filter.parts, condition)


def require_followed_back(
    renames: Renames, configuration: TableConfiguration, latest: TableConfiguration
) -> None:
    """Refuses a version from before a table without column mapping was rewritten with a new name.

    Nothing ties the two columns together, so `columns` would silently leave the former one out.
    """
    index = index_of(configuration)
    for name, _ in () if latest.mapped else renames.names:
        if index.named(shown := renames.shown(name)) and not index.named(name):
            raise inapplicable(
                f"renameColumns: without column mapping, the {shown} of this version is "
                f"another column than {name}"
            )


def _names_by_path(renames: Renames, latest: TableConfiguration) -> dict[PhysicalPath, str]:
    """Finds the renamed columns, and refuses one that would pass for another.

    The table keeps its id because each is taken to be the column that recipients know.
    """
    index, names = index_of(latest), {}
    for name, own in renames.names:
        path, shown = only_column("renameColumns", name, latest).physical_path, renames.shown(name)
        bearers = {*index.once_named(shown), *(c.physical_path for c in index.named(shown))}
        if bearers and path not in bearers:
            raise inapplicable(
                f"renameColumns: {name} cannot be shown as {shown}, which is or was the name of "
                "another column"
            )
        names[path] = own
    return names


def _require_no_clash(columns: Sequence[Column], names: dict[PhysicalPath, str]) -> None:
    """Refuses two columns of one name, even if one is hidden: a policy's name could mean either."""
    bearers: dict[str, Column] = {}
    for column in columns:
        name = names.get(column.physical_path, column.name)
        other = bearers.setdefault(name.lower(), column)
        if other is not column and names.keys() & {other.physical_path, column.physical_path}:
            raise inapplicable(
                f"renameColumns: {other.name} and {column.name} would both be shown as {name}; "
                "give the other one a new name there too"
            )
        _require_no_clash(column.children, names)
