"""Fills in `columnsSince` for the columns that a change releases, so that streams go on.

A column is released at the table's latest version, so readers see it at once, with or without
another commit. A stream may be in the middle of that version, whose files keep their order.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sharing_server.admin.consequences.offers import Offer, discovered_at, offer_of
from sharing_server.admin.edits.change import AccessChange
from sharing_server.config.column_lists import ALL_FIELDS, ColumnList
from sharing_server.config.column_releases import BEFORE_ANY_VERSION, ColumnKey, ColumnKeys
from sharing_server.config.document import Document
from sharing_server.config.shares import ANY_TABLE, SchemaSettings, TableSettings
from sharing_server.config.table_options import TableOptions
from sharing_server.database.revision import ObjectKind
from sharing_server.shares.share import Share, SharedSchema

TableName = tuple[str, str, str]
"""A share, a schema and a table in lower case. `ANY_TABLE` stands for the discovered tables."""
LatestVersions = Mapping[TableName, Mapping[str, int]]
"""For each name, the latest version of each table that it stands for."""


class VersionsNeeded(Exception):
    """The signal that a change must be tried again, with the latest versions of some tables."""

    def __init__(self, tables: list[TableName]) -> None:
        self.tables = tables


@dataclass(frozen=True)
class _Amendment:
    """The entries of `columnsSince` that let one table, or all discovered ones, keep their ids."""

    table: TableName
    added: dict[str, list[ColumnKey]]
    """Each released column, with its `wasIn`."""
    dropped: set[str]
    """The entries of columns that are hidden again."""

    def applied_to(self, entries: Document, versions: Mapping[str, int]) -> Document:
        """Gives a table's own entries, or its schema's for discovered tables, as amended."""
        changed = self.dropped.union(self.added)
        amended = {name: entry for name, entry in entries.items() if name.lower() not in changed}
        for name, was_in in self.added.items() if versions else ():
            entry: dict[str, Any] = {"wasIn": was_in} if was_in else {}
            if self.table[2] == ANY_TABLE:
                amended[name] = {"tables": dict(versions), **entry}
            else:
                version = versions[self.table[2]]
                amended[name] = {"version": version, **entry} if entry else version
        return amended


def fill_in_releases(change: AccessChange, versions: LatestVersions) -> None:
    """Amends `columnsSince` wherever that alone keeps a change from ending a table's streams."""
    amendments = [*filter(None, (_amendment(*each) for each in _changed_offers(change)))]
    if missing := [each.table for each in amendments if each.added and each.table not in versions]:
        raise VersionsNeeded(missing)
    for amendment in amendments:
        _store(change, amendment, versions.get(amendment.table, {}))


def with_stored_releases(values: Document, stored: Document) -> Document:
    """Gives some keys with the stored `columnsSince`, unless they have their own.

    The server fills that key in, so a client that sends the same PUT again does not know of it.
    """
    if "columnsSince" in values or "columnsSince" not in stored:
        return values
    return values | {"columnsSince": stored["columnsSince"]}


def _changed_offers(change: AccessChange) -> Iterator[tuple[TableName, Offer, Offer]]:
    """Yields the stored tables whose keys a change may have touched, before and after it."""
    for share, places in change.scope.by_share().items():
        old, new = change.before.shares.get(share), change.state.shares.get(share)
        if not (old and new and share in change.revision.shares):
            continue
        schemas = {place[0] for place in places}
        if _defaults_of(old) != _defaults_of(new):
            schemas = {*new.schemas}
        for name in sorted(schemas & old.schemas.keys() & new.schemas.keys()):
            earlier, later = old.schemas[name], new.schemas[name]
            touched = (place[1] for place in places if place[0] == name and place[1:])
            tables = {
                table
                for table in touched
                if _lists_of(earlier.listed.get(table)) != _lists_of(later.listed.get(table))
            }
            if _defaults_of(old, earlier) != _defaults_of(new, later):
                tables = {*later.listed}
                if {*earlier.settings.discover} & {*later.settings.discover}:
                    tables.add(ANY_TABLE)
            for table in sorted(t for t in tables if t in later.listed or t == ANY_TABLE):
                change.scope.check_effort()
                after = offer_of(new, later, table)
                before = _offered_before(change, old, earlier, after, table)
                if before and before.location == after.location:
                    yield (share, name, table), before, after


def _defaults_of(share: Share, schema: SharedSchema | None = None) -> tuple[object, ...]:
    own = _lists_of(schema.settings.table_defaults if schema else None)
    return _lists_of(share.settings.table_defaults), share.settings.exempt, own


def _lists_of(options: TableOptions | None) -> tuple[object, ...]:
    """Gives the keys by which a column can be released."""
    return (options.columns, options.hide_columns) if options else (None, ())


def _offered_before(
    change: AccessChange, share: Share, schema: SharedSchema, now: Offer, table: str
) -> Offer | None:
    """Gives a table as it was before a change: listed, or discovered under the same name."""
    if table in schema.listed or now.location is None:
        return offer_of(share, schema, table)
    discovered = discovered_at(change.before, now.location)
    return next((each for each in discovered if each.name.lower() == now.name.lower()), None)


def _amendment(table: TableName, old: Offer, new: Offer) -> _Amendment | None:
    before, after = old.options, new.options
    if not (before.shares_history and after.shares_history):
        return None
    if _lists_of(before) == _lists_of(after):
        return None
    first = before.column_keys.at(BEFORE_ANY_VERSION).with_names(before.renames.shown)
    now = after.column_keys.with_names(after.renames.shown)
    last = before.column_keys.with_names(before.renames.shown)
    released = {*first.hidden, *last.hidden} - {*now.hidden}
    if first.listed:
        released |= {*now.listed} - {*first.listed}

    had, has = (
        {each.renames.shown(name): entry for name, entry in each.columns_since.items()}
        for each in (before, after)
    )
    if released & (had.keys() - has.keys()):  # The request has taken an entry out.
        return None
    kept = {name for name in had if had[name] == has.get(name)}
    was_shown = _shown_among(released, last)
    # An entry from the time when another key still hid its column is not that of this release.
    unnamed = {name for name in released if name not in has or name in kept - was_shown}
    lists = [*map(ColumnList, (first.listed, now.listed, dict(first.masks)))]
    added = {
        after.renames.current(name): _was_in(name, name in first.hidden, *lists)
        for name in sorted(unnamed)
    }
    stale = kept - released - _shown_among(kept, now)
    dropped = {name.lower() for name in after.columns_since if after.renames.shown(name) in stale}
    amendment = _Amendment(table, added, dropped)

    tried = {"columnsSince": amendment.applied_to(after.columns_since, {table[2]: 0})}
    update = {"columns_since": TableOptions.from_values(tried, None).columns_since}
    keeps_id = replace(new, options=after.model_copy(update=update)).fingerprint == old.fingerprint
    return amendment if keeps_id and (added or dropped) else None


def _shown_among(names: set[str], keys: ColumnKeys) -> set[str]:
    listed, hidden = ColumnList(keys.listed), ColumnList(keys.hidden)
    return {n for n in names if (not listed or listed.names_part_of(n)) and not hidden.encloses(n)}


def _was_in(
    name: str, was_hidden: bool, once_listed: ColumnList, listed: ColumnList, masked: ColumnList
) -> list[ColumnKey]:
    """Lists the keys that named a column before its release, where `ColumnKeys.at` cannot tell."""

    def has_own_entry(entries: ColumnList) -> bool:
        return name in entries or (not name.endswith(ALL_FIELDS) and entries.names_a_field_of(name))

    keys: list[ColumnKey] = []
    if was_hidden and has_own_entry(listed):
        keys.append("columns" if has_own_entry(once_listed) else "hideColumns")
    if name.removesuffix(ALL_FIELDS) in masked or masked.names_a_field_of(name):
        keys.append("maskColumns")
    return keys


def _store(change: AccessChange, amendment: _Amendment, versions: Mapping[str, int]) -> None:
    share = change.revision.shares[amendment.table[0]]
    schema = share.schemas[amendment.table[1]]
    names = share.settings.name, schema.settings.name

    def amended(keys: Document) -> Document:
        entries = amendment.applied_to(keys.get("columnsSince", {}), versions)
        others = {key: value for key, value in keys.items() if key != "columnsSince"}
        return others | {"columnsSince": entries} if entries else others

    if table := schema.tables.get(amendment.table[2]):
        before = table.as_values()
        after = TableSettings.from_stored(amended(before)).as_values()
        _store_as_one(change, "table", (*names, table.name), before, after)
    else:
        before = schema.settings.as_values()
        after = before | {"tableDefaults": amended(before.get("tableDefaults", {}))}
        _store_as_one(
            change, "schema", names, before, SchemaSettings.from_stored(after).as_values()
        )


def _store_as_one(
    change: AccessChange, kind: ObjectKind, names: tuple[str, ...], old: Document, new: Document
) -> None:
    """Stores an object again. If the change has stored it already, the trail keeps one entry."""
    count = len(change.trail)
    change.store(kind, names, old, new)
    if len(change.trail) == count:
        return
    latest = change.trail[-1]
    for index, entry in enumerate(change.trail[:count]):
        if entry.subject == latest.subject and entry.action.startswith(f"{kind}."):
            change.trail[index] = replace(entry, after=change.trail.pop().after)
            return
