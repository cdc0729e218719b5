"""Compares the keys that are in force for one table before and after a change."""

from collections.abc import Iterator
from typing import get_args

from sharing_server.admin.consequences.columns import shown_earlier, under_the_same_names
from sharing_server.admin.consequences.consequence import Effect
from sharing_server.admin.consequences.filters import conditions_of, implies
from sharing_server.config.column_lists import ColumnList
from sharing_server.config.share_defaults import stricter_mask
from sharing_server.config.table_options import Mask, TableOptions
from sharing_server.config.values import duration_text

_LONGEST_QUOTE = 200


class _Visibility:
    """What one table's keys make of a column."""

    def __init__(self, options: TableOptions) -> None:
        self.listed = ColumnList(options.columns or ())
        self._hidden = ColumnList(options.hide_columns)
        masks = options.mask_columns
        self._masked: dict[Mask, ColumnList] = {
            mask: ColumnList(name for name in masks if masks[name] == mask)
            for mask in get_args(Mask)
        }

    def hides(self, name: str) -> bool:
        """Whether all of a column, with any fields that it has, is hidden."""
        return self._hidden.encloses(name) or not self.lists_part_of(name)

    def lists_part_of(self, name: str) -> bool:
        return not self.listed or self.listed.names_part_of(name)

    def masks(self, name: str, mask: Mask) -> bool:
        """Whether a column has a mask that shows no more than a given one."""
        return any(
            stricter_mask(own, mask) == own and masked.encloses(name)
            for own, masked in self._masked.items()
        )


def lifts(old: TableOptions, new: TableOptions) -> list[Effect]:
    """Lists every restriction of the old keys that the new ones are not sure to keep."""
    old, new = under_the_same_names(old, new)
    found = (*_columns(old, new), *_rows(old, new), *_history(old, new), *_files(old, new))
    return [Effect("lifted", key, text) for key, text in dict.fromkeys(found)]


def endings(old: TableOptions, new: TableOptions) -> Iterator[Effect]:
    """Yields what the new keys are sure to take away: the lifts of the way back, reworded."""
    old, new = under_the_same_names(old, new)
    before, after = _Visibility(old), _Visibility(new)
    hidden = {name: "hideColumns" for name in new.hide_columns if not before.hides(name)}
    for name in old.columns or ():
        if after.listed and not (after.listed.covers(name) or before.hides(name)):
            hidden.setdefault(name, "columns")
    for name, key in hidden.items():
        yield Effect("ended", key, f"{name} is hidden")
    if new.columns and not old.columns:
        yield Effect("ended", "columns", "columns that are not listed are hidden")
    for name, mask in new.mask_columns.items():
        if not before.hides(name) and not before.masks(name, mask):
            yield Effect("ended", "maskColumns", f"{name} gets the mask {mask}")
    for name, version in shown_earlier(new, old, lambda n: before.hides(n) or after.hides(n)):
        yield Effect("ended", "columnsSince", f"{name} is hidden before version {version}")
    conditions = tuple(conditions_of(old).values())
    for column, condition in conditions_of(new).items():
        if not implies(conditions, condition):
            yield Effect("ended", _key_of(column), f"only rows with {_quote(condition)} are shared")
    if (window := new.window) and not _has_window_within(old, new):
        last = duration_text(window.last)
        yield Effect("ended", "window", f"only rows of the last {last} are shared")
    if old.shares_history and not new.shares_history:
        text = "streams stop, and earlier versions can no longer be read"
        yield Effect("ended", "historyShared", text)
    elif old.shares_history:
        text = "less of the history is shared, and a stream that is further behind fails"
        if new.start_version > old.start_version:
            yield Effect("ended", "startVersion", text)
        if _has_longer_history_window(old, new):
            yield Effect("ended", "historyWindow", text)
    if "dir" in old.access_modes and "dir" not in new.access_modes:
        yield Effect("ended", "accessModes", "no more credentials for its folder are handed out")


def _columns(old: TableOptions, new: TableOptions) -> Iterator[tuple[str, str]]:
    before, after = _Visibility(old), _Visibility(new)
    for name in old.hide_columns:
        if not after.hides(name) and before.lists_part_of(name):
            yield "hideColumns", f"{name} is no longer hidden"
    if old.columns and not new.columns:
        yield "columns", "columns that are not listed are no longer hidden"
    elif old.columns:
        for name in new.columns or ():
            if not before.listed.covers(name) and not after.hides(name):
                yield "columns", f"{name} is no longer hidden"
    for name, mask in old.mask_columns.items():
        if not (before.hides(name) or after.hides(name) or after.masks(name, mask)):
            yield "maskColumns", f"{name} loses the mask {mask}"
    for name, version in shown_earlier(old, new, lambda n: before.hides(n) or after.hides(n)):
        yield "columnsSince", f"{name} is shown before version {version}"


def _rows(old: TableOptions, new: TableOptions) -> Iterator[tuple[str, str]]:
    conditions = conditions_of(new)
    for column, condition in conditions_of(old).items():
        if not implies(tuple(conditions.values()), condition):
            what = f"partition filter on {column}" if column else "row filter"
            fate = "removed"
            if now := conditions.get(column):
                fate = f"replaced by {_quote(now)}, which may give other rows"
            yield _key_of(column), f"the {what}, {_quote(condition)}, is {fate}"
    if old.window and not _has_window_within(new, old):
        fate = "replaced by one that may give other rows" if new.window else "removed"
        yield "window", f"the window of {duration_text(old.window.last)} is {fate}"


def _history(old: TableOptions, new: TableOptions) -> Iterator[tuple[str, str]]:
    if not new.shares_history:
        return
    if not old.shares_history:
        yield "historyShared", "history is shared, with the rows that have since been deleted"
    if new.start_version < old.start_version:
        yield "startVersion", f"versions before {old.start_version} are shared"
    if old.history_window and _has_longer_history_window(new, old):
        yield "historyWindow", f"history older than {duration_text(old.history_window)} is shared"


def _files(old: TableOptions, new: TableOptions) -> Iterator[tuple[str, str]]:
    kept_the_past = old.purge_deleted_rows or (
        old.purge_deleted_rows is None and not new.shares_whole_history
    )
    gives_the_past = new.purge_deleted_rows is False or (
        new.purge_deleted_rows is None and new.shares_whole_history
    )
    if kept_the_past and gives_the_past:
        yield "purgeDeletedRows", "files may go out with deleted rows and dropped columns in them"
    if "dir" in new.access_modes and "dir" not in old.access_modes:
        yield "accessModes", "credentials for its whole folder are handed out"
    for place in new.auxiliary_locations:
        if place not in old.auxiliary_locations:
            yield "auxiliaryLocations", f"files in {place} may be handed out"


def _has_window_within(options: TableOptions, other: TableOptions) -> bool:
    inner, outer = options.window, other.window
    if not (inner and outer):
        return False
    return inner.column.lower() == outer.column.lower() and inner.last <= outer.last


def _has_longer_history_window(options: TableOptions, other: TableOptions) -> bool:
    if other.history_window is None:
        return False
    return options.history_window is None or options.history_window > other.history_window


def _key_of(column: str) -> str:
    return "partitionFilter" if column else "rowFilter"


def _quote(condition: str) -> str:
    text = " ".join(condition.split()).replace(" )", ")").replace("`", "")
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
