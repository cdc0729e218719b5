"""Compares `columnsSince` and `renameColumns` before and after a change."""

from collections.abc import Callable, Iterator

from sharing_server.admin.consequences.consequence import Effect
from sharing_server.config.column_lists import ALL_FIELDS, structs_around
from sharing_server.config.renames import Renames, renamed_sql
from sharing_server.config.share_defaults import stricter_mask
from sharing_server.config.table_options import Mask, TableOptions


def under_the_same_names(old: TableOptions, new: TableOptions) -> tuple[TableOptions, TableOptions]:
    """Gives two sets of keys that call each column alike, though it has been renamed in between.

    A new entry of `renameColumns` is taken at its word here. Serving the table checks it.
    """
    if not (old.rename_columns or new.rename_columns):
        return old, new
    known = dict(old.renames.names)
    earlier = Renames.of(
        {
            name: old.renames.current(new.renames.shown(name))
            for name, _ in new.renames.names
            if name not in known
        }
    )
    return _renamed(old, earlier), _renamed(new, earlier)


def shown_earlier(
    one: TableOptions, other: TableOptions, hides: Callable[[str], bool]
) -> Iterator[tuple[str, int]]:
    """Yields each column that some keys show from a version on, and others from an earlier one.

    `hides` tells the columns that either does not show at all.
    """
    if not one.columns_since:
        return
    first, second = one.column_keys, other.column_keys
    names = {*(release.name for release in first.releases), *{*second.listed} - {*first.listed}}
    since, other_since = _since(one), _since(other)
    for name in sorted(names):
        if other_since(name) < since(name) and not hides(name):
            yield name, since(name)


def renamings(old: TableOptions, new: TableOptions) -> Iterator[Effect]:
    """Yields the names that recipients begin to see, and cease to."""
    before, after = ({*each.renames.names} for each in (old, new))
    kept = {new.renames.shown(name) for name, _ in after}
    for name, shown in sorted(before - after):
        if old.renames.shown(name) not in kept:
            yield Effect("ended", "renameColumns", f"{name} is no longer shown as {shown}")
    bearers = {old.renames.shown(name): name for name, _ in before}
    for name, shown in sorted(after - before):
        other, text = bearers.get(new.renames.shown(name), name), f"{name} is shown as {shown}"
        if other == name:
            yield Effect("begun", "renameColumns", text)
        else:  # If no column ever bore the name, nothing shows that the two are one.
            yield Effect("lifted", "renameColumns", f"{text}, in the place of {other}")


def _since(options: TableOptions) -> Callable[[str], int]:
    """Gives a function for the version from which some keys show a column or field."""
    keys = options.column_keys
    listed, versions = {*keys.listed}, {release.name: release.version for release in keys.releases}

    def since(name: str) -> int:
        around = [*structs_around(name)]
        # A field that is listed by its own name does not wait for the rest of its struct.
        wildcards = [] if name in listed else [each + ALL_FIELDS for each in (name, *around)]
        return max(versions.get(each, 0) for each in (name, *around, *wildcards))

    return since


def _renamed(options: TableOptions, earlier: Renames) -> TableOptions:
    own = options.renames

    def rename(name: str) -> str:
        return earlier.shown(own.current(name))

    masks: dict[str, Mask] = {}
    for name, mask in options.mask_columns.items():
        masks[rename(name)] = stricter_mask(mask, masks.get(rename(name), mask))
    sql, window = options.row_filter, options.window
    update = {
        "columns": options.columns and tuple(map(rename, options.columns)),
        "hide_columns": tuple(map(rename, options.hide_columns)),
        "mask_columns": masks,
        "columns_since": {rename(name): each for name, each in options.columns_since.items()},
        "rename_columns": {},
        "partition_filter": {rename(name): each for name, each in options.partition_filter.items()},
        "row_filter": sql
        and renamed_sql(sql, lambda path: earlier.shown_path(own.current_path(path))),
        "window": window and window.model_copy(update={"column": rename(window.column)}),
    }
    return options.model_copy(update=update)
