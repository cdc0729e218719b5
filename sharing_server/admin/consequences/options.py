"""Compares the keys that are in force for one table before and after a change."""

from collections.abc import Iterator

from sharing_server.admin.consequences.consequence import Effect
from sharing_server.admin.consequences.filters import conditions_of, implies
from sharing_server.config.share_defaults import stricter_mask
from sharing_server.config.table_options import ALL_FIELDS, Mask, TableOptions, covers
from sharing_server.config.values import duration_text

_LONGEST_QUOTE = 200


def lifts(old: TableOptions, new: TableOptions) -> list[Effect]:
    """Lists every restriction of the old keys that the new ones are not sure to keep."""
    found = (*_columns(old, new), *_rows(old, new), *_history(old, new), *_files(old, new))
    return [Effect("lifted", key, text) for key, text in dict.fromkeys(found)]


def endings(old: TableOptions, new: TableOptions) -> Iterator[Effect]:
    """Yields what the new keys are sure to take away: the lifts of the way back, reworded."""
    hidden = [name for name in new.hide_columns if not _hides(old, name)]
    hidden += [name for name in old.columns or () if not _shows_all_of(new, name, old)]
    for name in dict.fromkeys(hidden):
        key = "hideColumns" if name in new.hide_columns else "columns"
        yield Effect("ended", key, f"{name} is hidden")
    if new.columns and not old.columns:
        yield Effect("ended", "columns", "columns that are not listed are hidden")
    for name, mask in new.mask_columns.items():
        if not _hides(old, name) and not _masks(old, name, mask):
            yield Effect("ended", "maskColumns", f"{name} gets the mask {mask}")
    for column, condition in conditions_of(new).items():
        if not implies(tuple(conditions_of(old).values()), condition):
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
    for name in old.hide_columns:
        if not _hides(new, name) and _lists_part_of(old, name):
            yield "hideColumns", f"{name} is no longer hidden"
    if old.columns and not new.columns:
        yield "columns", "columns that are not listed are no longer hidden"
    elif old.columns:
        for name in new.columns or ():
            if not any(covers(listed, name) for listed in old.columns) and not _hides(new, name):
                yield "columns", f"{name} is no longer hidden"
    for name, mask in old.mask_columns.items():
        if not (_hides(old, name) or _hides(new, name) or _masks(new, name, mask)):
            yield "maskColumns", f"{name} loses the mask {mask}"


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


def _hides(options: TableOptions, name: str) -> bool:
    """Whether all of a column, with any fields that it has, is hidden."""
    is_named = any(_is_within(name, hidden) for hidden in options.hide_columns)
    return is_named or not _lists_part_of(options, name)


def _lists_part_of(options: TableOptions, name: str) -> bool:
    listed = options.columns
    return not listed or any(_is_within(name, each) or _is_within(each, name) for each in listed)


def _shows_all_of(options: TableOptions, entry: str, earlier: TableOptions) -> bool:
    is_listed = not options.columns or any(covers(each, entry) for each in options.columns)
    return is_listed or _hides(earlier, entry)


def _is_within(name: str, outer: str) -> bool:
    inner, outer = (each.lower().removesuffix(ALL_FIELDS) for each in (name, outer))
    return f"{inner}.".startswith(f"{outer}.")


def _masks(options: TableOptions, name: str, mask: Mask) -> bool:
    """Whether a column has a mask that shows no more than a given one."""
    return any(
        _is_within(name, masked) and stricter_mask(own, mask) == own
        for masked, own in options.mask_columns.items()
    )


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
