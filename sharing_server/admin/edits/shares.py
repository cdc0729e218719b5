"""Makes, replaces and deletes shares, schemas and tables. The config's models validate them."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sharing_server.admin.edits.change import Change
from sharing_server.admin.edits.recipients import ungrant_from_all
from sharing_server.admin.etags import ALWAYS, Precondition
from sharing_server.admin.locations import allowed_location
from sharing_server.admin.views.shares import (
    SchemaView,
    ShareView,
    TableView,
    schema_etag,
    schema_values,
    share_etag,
    table_etag,
)
from sharing_server.admin.views.view import editable_keys
from sharing_server.config.document import Document
from sharing_server.config.shares import SchemaSettings, ShareSettings, TableSettings
from sharing_server.config.table_options import TableOptions
from sharing_server.database.revision import StoredSchema, StoredShare
from sharing_server.errors import ConfigError, Conflict, NotFound
from sharing_server.storage.location import Location

Resolve = Callable[[str, str], Location]
"""Gives the place that is stored for a location, under some key, or refuses it."""
_Options = TypeVar("_Options", bound=TableOptions)


def put_share(change: Change, name: str, values: Document, only: Precondition = ALWAYS) -> bool:
    """Without `schemas`, its tables stay as they are. True if it is new."""
    change.sources.require_editable_share(name.lower())
    stored = change.revision.shares.get(name.lower())
    only.require(f"The share {name}", share_etag(stored) if stored else None)
    known = stored.settings.name if stored else name
    share = ShareSettings.from_values(editable_keys(values, ShareView, known), None)
    store_share(change, share, _allowed(change))
    return stored is None


def store_share(change: Change, share: ShareSettings, resolve: Resolve) -> None:
    if share.name in (".", ".."):
        raise ConfigError(f'name: no URL can name a share "{share.name}"', at=["name"])
    stored = change.revision.shares.get(share.name.lower())
    before = stored.settings.as_values() if stored else None
    change.store("share", (share.name,), before, share.as_values("schemas"))
    if "schemas" in share.model_fields_set:
        kept = {schema.name.lower() for schema in share.schemas}
        for name in sorted(set(stored.schemas if stored else ()) - kept):
            delete_schema(change, share.name, name)
        for schema in share.schemas:
            _store_schema(change, share.name, schema, resolve)


def delete_share(change: Change, name: str, only: Precondition = ALWAYS) -> None:
    """Its grants go too, or a later share of that name would go to the same recipients."""
    stored = _share(change, name)
    only.require(f"The share {name}", share_etag(stored))
    change.sources.require_no_namesake("share", name.lower())
    for schema in sorted(stored.schemas):
        delete_schema(change, name, schema)
    change.store("share", (stored.settings.name,), stored.settings.as_values(), None)
    if not change.is_rehearsal:  # Its holders lose it either way.
        ungrant_from_all(change, stored.settings.name)


def put_schema(
    change: Change, share: str, name: str, values: Document, only: Precondition = ALWAYS
) -> bool:
    """Without `tables`, they stay as they are. True if it is new."""
    owner = _share(change, share)
    stored = owner.schemas.get(name.lower())
    only.require(f"The schema {share}.{name}", schema_etag(stored) if stored else None)
    values = editable_keys(values, SchemaView, stored.settings.name if stored else name)
    if stored and values.get("tables") is None:
        values["tables"] = schema_values(stored)["tables"]
    schema = SchemaSettings.from_values(values, None)
    _store_schema(change, owner.settings.name, schema, _allowed(change))
    return stored is None


def delete_schema(change: Change, share: str, name: str, only: Precondition = ALWAYS) -> None:
    owner, stored = _share(change, share), _schema(change, share, name)
    only.require(f"The schema {share}.{name}", schema_etag(stored))
    for table in sorted(stored.tables):
        delete_table(change, share, name, table)
    names = owner.settings.name, stored.settings.name
    change.store("schema", names, stored.settings.as_values(), None)


def put_table(
    change: Change,
    share: str,
    schema: str,
    name: str,
    values: Document,
    only: Precondition = ALWAYS,
) -> bool:
    """Makes its schema as needed. True if it is new."""
    if schema.lower() not in _share(change, share).schemas:
        try:
            put_schema(change, share, schema, {})
        except ConfigError as error:
            raise ConfigError(error.message.replace("name:", "schema:", 1), at=["schema"]) from None
    owner, stored = _share(change, share), _schema(change, share, schema)
    earlier = stored.tables.get(name.lower())
    only.require(f"The table {share}.{schema}.{name}", table_etag(earlier) if earlier else None)
    values = editable_keys(values, TableView, earlier.name if earlier else name)
    table = TableSettings.from_values(values, None)
    # With the schema's defaults, its keys may clash in ways that they do not alone.
    SchemaSettings.from_values(stored.settings.as_values() | {"tables": [values]}, None)
    for each in map(str.lower, (table.name, *table.former_names)):
        holder = each if each in stored.tables else stored.current_names.get(each)
        if holder not in (None, name.lower()):
            raise Conflict(f'"{each}" is already a name of the table {share}.{schema}.{holder}.')
    _store_table(change, owner.settings.name, stored, table, _allowed(change))
    return earlier is None


def delete_table(
    change: Change, share: str, schema: str, name: str, only: Precondition = ALWAYS
) -> None:
    owner, stored = _share(change, share), _schema(change, share, schema)
    if (table := stored.tables.get(name.lower())) is None:
        raise NotFound(f'The schema {share}.{schema} lists no table "{name}".')
    only.require(f"The table {share}.{schema}.{name}", table_etag(table))
    names = owner.settings.name, stored.settings.name, table.name
    change.store("table", names, table.as_values(), None)


def _store_schema(change: Change, share: str, schema: SchemaSettings, resolve: Resolve) -> None:
    stored = _share(change, share).schemas.get(schema.name.lower())
    resolved: dict[str, object] = {}
    if schema.discover:
        resolved["discover"] = tuple(str(resolve(text, "discover")) for text in schema.discover)
    if schema.table_defaults.auxiliary_locations:
        resolved["table_defaults"] = _with_resolved_auxiliaries(schema.table_defaults, resolve)
    for text in schema.discover:
        _require_no_lack(change, text, schema.table_defaults)
    before = stored.settings.as_values() if stored else None
    after = schema.model_copy(update=resolved).as_values("tables")
    change.store("schema", (share, schema.name), before, after)

    kept = {table.name.lower() for table in schema.tables}
    for name in sorted(set(stored.tables if stored else ()) - kept):
        delete_table(change, share, schema.name, name)
    for table in schema.tables:
        _store_table(change, share, _schema(change, share, schema.name), table, resolve)


def _store_table(
    change: Change, share: str, schema: StoredSchema, table: TableSettings, resolve: Resolve
) -> None:
    table = table.model_copy(update={"location": str(resolve(table.location, "location"))})
    table = _with_resolved_auxiliaries(table, resolve)
    _require_no_lack(change, table.location, schema.settings.options_of(table))
    earlier = schema.tables.get(table.name.lower())
    names, before = (
        (share, schema.settings.name, table.name),
        earlier.as_values() if earlier else None,
    )
    change.store("table", names, before, table.as_values())


def _with_resolved_auxiliaries(options: _Options, resolve: Resolve) -> _Options:
    places = tuple(str(resolve(text, "auxiliaryLocations")) for text in options.auxiliary_locations)
    return options.model_copy(update={"auxiliary_locations": places}) if places else options


def _require_no_lack(change: Change, location: str, options: TableOptions) -> None:
    if lack := change.files.settings.lack_for(location, options):
        raise ConfigError(lack)


def _allowed(change: Change) -> Resolve:
    return partial(allowed_location, change.files.settings)


def _share(change: Change, name: str) -> StoredShare:
    if (stored := change.revision.shares.get(name.lower())) is None:
        change.sources.require_editable_share(name.lower())
        raise NotFound(f'There is no share "{name}".')
    return stored


def _schema(change: Change, share: str, name: str) -> StoredSchema:
    if (stored := _share(change, share).schemas.get(name.lower())) is None:
        raise NotFound(f'The share {share} has no schema "{name}".')
    return stored
