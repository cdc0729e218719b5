"""Adds a share's `tableDefaults` to a table's keys. No key of the table can lift them."""

from collections.abc import Mapping, Sequence

from sharing_server.config.column_lists import ColumnList
from sharing_server.config.column_releases import Release, ReleaseEntry
from sharing_server.config.renames import Renames
from sharing_server.config.row_filters import partition_condition
from sharing_server.config.table_options import Mask, TableOptions, WindowSettings


def with_share_defaults(own: TableOptions, share: TableOptions) -> TableOptions:
    """Gives a table's keys with all the restrictions of both. Raises ValueError if they clash.

    A key that allows something, such as `historyShared: true`, holds unless the table sets it.
    """
    if not share.model_fields_set:
        return own
    defaults = {key: getattr(share, key) for key in share.model_fields_set - own.model_fields_set}
    partition_filter, conditions = _partition_filter(own.partition_filter, share.partition_filter)
    history_windows = [each.history_window for each in (own, share) if each.history_window]
    says_history = [each.shares_history for each in (own, share) if each.sets_history]
    pairs = (*share.rename_columns.items(), *own.rename_columns.items())
    rename_columns = {column.lower(): name for column, name in pairs}
    renames = Renames.of(rename_columns)
    combined = {
        "history_shared": bool(says_history) and all(says_history),
        "start_version": max(own.start_version, share.start_version),
        "history_window": min(history_windows, default=None),
        "auxiliary_locations": _union(share.auxiliary_locations, own.auxiliary_locations),
        "partition_filter": partition_filter,
        "row_filter": _all_of(share.row_filter, own.row_filter, *conditions),
        "window": _window(own.window, share.window),
        "columns": _columns(own.columns, share.columns, renames),
        "columns_since": _releases(own.columns_since, share.releases_within(own.columns, renames)),
        "rename_columns": rename_columns,
        "hide_columns": _union(share.hide_columns, own.hide_columns),
        "mask_columns": _masks(own.mask_columns, share.mask_columns),
    }
    if share.purge_deleted_rows:
        combined["purge_deleted_rows"] = True
    if "access_modes" in own.model_fields_set & share.model_fields_set:
        combined["access_modes"] = _access_modes(own.access_modes, share.access_modes)
    return own.model_copy(update=defaults | combined)


def stricter_mask(first: Mask, second: Mask) -> Mask:
    """Gives the mask that shows no more than either of two."""
    if first == second:
        return first
    return "year" if {first, second} == {"year", "month"} else "blank"


def _partition_filter(
    own: Mapping[str, tuple[str, ...]], share: Mapping[str, tuple[str, ...]]
) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """Merges two partition filters, and gives the conditions that are left over.

    A column has one list of values. Where both have one, the table's becomes a condition.
    """
    combined = {column.lower(): values for column, values in share.items()}
    conditions = []
    for column, values in own.items():
        if set(combined.setdefault(column.lower(), values)) != set(values):
            conditions.append(partition_condition(column, values))
    return combined, conditions


def _all_of(*conditions: str | None) -> str | None:
    distinct = [*dict.fromkeys(filter(None, conditions))]
    if len(distinct) <= 1:
        return distinct[0] if distinct else None
    # A condition may end in a comment.
    return " AND ".join(f"({condition}\n)" for condition in distinct)


def _window(own: WindowSettings | None, share: WindowSettings | None) -> WindowSettings | None:
    if not (own and share):
        return own or share
    if own.column.lower() != share.column.lower():
        raise ValueError(
            "window: the share's tableDefaults have one on another column; "
            "remove this one, or exempt the table"
        )
    return min(own, share, key=lambda window: window.last)


def _columns(
    own: tuple[str, ...] | None, share: tuple[str, ...] | None, renames: Renames
) -> tuple[str, ...] | None:
    if not (own and share):
        return own or share
    if renames:
        own, share = tuple(map(renames.current, own)), tuple(map(renames.current, share))
    common = _union(
        [*filter(ColumnList(share).covers, own)], [*filter(ColumnList(own).covers, share)]
    )
    if not common:
        raise ValueError("columns: none of them is among the columns of the share's tableDefaults")
    return common


def _masks(own: Mapping[str, Mask], share: Mapping[str, Mask]) -> dict[str, Mask]:
    combined = {column.lower(): mask for column, mask in share.items()}
    for column, mask in own.items():
        combined[column.lower()] = stricter_mask(mask, combined.get(column.lower(), mask))
    return combined


def _releases(
    own: Mapping[str, ReleaseEntry], share: Mapping[str, ReleaseEntry]
) -> dict[str, ReleaseEntry]:
    """Merges two `columnsSince`. Where both have a column, the later version holds."""
    entries = sorted((*share.items(), *own.items()), key=lambda pair: Release.of(*pair).version)
    return {column.lower(): entry for column, entry in entries}


def _access_modes(own: Sequence[str], share: Sequence[str]) -> tuple[str, ...]:
    if not (common := tuple(mode for mode in own if mode in share)):
        raise ValueError("accessModes: none of them is among those of the share's tableDefaults")
    return common


def _union(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
