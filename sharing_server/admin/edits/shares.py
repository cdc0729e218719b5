"""Makes, replaces and deletes shares, schemas and tables. The config's models validate them."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sharing_server.admin.consequences.offers import discovered_at
from sharing_server.admin.edits import kept_places
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.kept_places import Resolve
from sharing_server.admin.edits.merge_patch import patched
from sharing_server.admin.edits.recipients import ungrant_from_all
from sharing_server.admin.edits.releases import with_stored_releases
from sharing_server.admin.edits.sizes import require_modest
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
from sharing_server.config.settings import Settings
from sharing_server.config.shares import SchemaSettings, ShareSettings, TableSettings
from sharing_server.config.table_options import TableOptions
from sharing_server.config.views import SourceSettings
from sharing_server.database.revision import StoredSchema, StoredShare
from sharing_server.errors import ConfigError, Conflict, NotFound
from sharing_server.storage.location import Location

_Options = TypeVar("_Options", TableSettings, TableOptions, SourceSettings)


def put_share(
    change: AccessChange, name: str, values: Document, only: Precondition = ALWAYS
) -> bool:
    """Makes or replaces a share, and says whether it is new.

    Without `schemas`, its tables stay as they are.
    """
    change.definitions.require_editable_share(name.lower())
    stored = change.revision.shares.get(name.lower())
    only.require(f"The share {name}", share_etag(stored) if stored else None)
    known = stored.settings.name if stored else name
    values = editable_keys(values, ShareView, known)
    tables = sum(1 + len(schema.tables) for schema in stored.schemas.values()) if stored else 0
    require_modest(values, stored.settings.as_values() if stored else None, tables)
    share = ShareSettings.from_values(values, None)
    store_share(change, share, _allowed(change))
    return stored is None


def patch_share(
    change: AccessChange, name: str, patch: Document, only: Precondition = ALWAYS
) -> None:
    values = _share(change, name).settings.as_values()
    put_share(change, name, patched(change, (name.lower(),), ShareView, values, patch), only)


def store_share(change: AccessChange, share: ShareSettings, resolve: Resolve) -> None:
    """Stores a share's settings, and replaces its schemas and tables if `schemas` is set."""
    if share.name in (".", ".."):
        raise ConfigError(f'name: no URL can name a share "{share.name}"', at=["name"])
    stored = change.revision.shares.get(share.name.lower())
    if stored is None and (configured := change.state.shares.get(share.name.lower())):
        change.scope.add_share(configured.settings)  # An import puts the database's in its place.
    if share.table_defaults.auxiliary_locations:
        earlier = stored.settings.table_defaults if stored else TableOptions()
        own = kept_places.for_defaults(resolve, earlier, share.table_defaults)
        defaults = _with_resolved_auxiliaries(share.table_defaults, own)
        share = share.model_copy(update={"table_defaults": defaults})
    _require_no_config_error(change, "", share.table_defaults)
    before = stored.settings.as_values() if stored else None
    after = share.as_values("schemas")
    change.store("share", (share.name,), before, after)
    if "schemas" in share.model_fields_set:
        kept = {schema.name.lower() for schema in share.schemas}
        for name in sorted(set(stored.schemas if stored else ()) - kept):
            _delete_schema(change, share.name, name)
        for schema in share.schemas:
            _store_schema(change, share.name, schema, resolve)
    elif before and any(before.get(key) != after.get(key) for key in ("tableDefaults", "exempt")):
        for each in _share(change, share.name).schemas.values():
            _require_servable(change, share.name, each.whole())


def delete_share(change: AccessChange, name: str, only: Precondition = ALWAYS) -> None:
    """Deletes a share with its schemas, tables and grants.

    Were the grants kept, a later share of that name would go to the same recipients.
    """
    stored = _share(change, name)
    only.require(f"The share {name}", share_etag(stored))
    change.definitions.require_no_namesake("share", name.lower())
    for schema in sorted(stored.schemas):
        _delete_schema(change, name, schema)
    change.store("share", (stored.settings.name,), stored.settings.as_values(), None)
    ungrant_from_all(change, stored.settings.name, stored.whole().digest)


def put_schema(
    change: AccessChange, share: str, name: str, values: Document, only: Precondition = ALWAYS
) -> bool:
    """Makes or replaces a schema, and says whether it is new.

    Without `tables`, its tables stay as they are.
    """
    owner = _share(change, share)
    stored = owner.schemas.get(name.lower())
    only.require(f"The schema {share}.{name}", schema_etag(stored) if stored else None)
    values = editable_keys(values, SchemaView, stored.settings.name if stored else name)
    if stored:
        require_modest(values, stored.settings.as_values(), len(stored.tables))
    else:
        require_modest(values)
    if stored and values.get("tables") is None:
        values["tables"] = schema_values(stored)["tables"]
    schema = SchemaSettings.from_values(values, None)
    _store_schema(change, owner.settings.name, schema, _allowed(change))
    return stored is None


def patch_schema(
    change: AccessChange, share: str, name: str, patch: Document, only: Precondition = ALWAYS
) -> None:
    values, place = _schema(change, share, name).settings.as_values(), (share.lower(), name.lower())
    put_schema(change, share, name, patched(change, place, SchemaView, values, patch), only)


def delete_schema(change: AccessChange, share: str, name: str, only: Precondition = ALWAYS) -> None:
    only.require(f"The schema {share}.{name}", schema_etag(_schema(change, share, name)))
    _delete_schema(change, share, name)
    _end_exemptions(change, share, lambda entry: entry.startswith(f"{name.lower()}."))


def put_table(
    change: AccessChange,
    share: str,
    schema: str,
    name: str,
    values: Document,
    only: Precondition = ALWAYS,
) -> bool:
    """Makes or replaces a table, and says whether it is new. It makes the schema as needed."""
    if values.get("discovered") is True and _is_as_discovered(change, share, schema, name, values):
        return False
    if schema.lower() not in _share(change, share).schemas:
        try:
            put_schema(change, share, schema, {})
        except ConfigError as error:
            raise ConfigError(error.message.replace("name:", "schema:", 1), at=["schema"]) from None
    owner, stored = _share(change, share), _schema(change, share, schema)
    earlier = stored.tables.get(name.lower())
    only.require(f"The table {share}.{schema}.{name}", table_etag(earlier) if earlier else None)
    values = editable_keys(values, TableView, earlier.name if earlier else name)
    require_modest(values, earlier.as_values() if earlier else None)
    table = TableSettings.from_values(values, None)
    # With the schema's defaults, its keys may clash in ways that they do not alone.
    SchemaSettings.from_values(stored.settings.as_values() | {"tables": [values]}, None)
    for each in map(str.lower, (table.name, *table.former_names)):
        holder = each if each in stored.tables else stored.current_names.get(each)
        if holder not in (None, name.lower()):
            raise Conflict(f'"{each}" is already a name of the table {share}.{schema}.{holder}.')
    _require_servable(change, share, stored.settings, table)
    _store_table(change, owner.settings.name, stored, table, _allowed(change))
    return earlier is None


def patch_table(
    change: AccessChange, table: TableView, patch: Document, only: Precondition = ALWAYS
) -> None:
    """Applies a merge patch to a table.

    One that is discovered becomes a listed one, unless the patch gives it no key.
    """
    place = (table.share.lower(), table.schema.lower(), table.name.lower())
    listed = _schema(change, table.share, table.schema).tables.get(place[2])
    if listed is None and not table.discovered:
        raise NotFound(f'The schema {table.share}.{table.schema} lists no table "{table.name}".')
    values = listed.as_values() if listed else table.settings
    changed = patched(change, place, TableView, values, patch) | {"discovered": listed is None}
    if listed is None:
        only.require(f"The table {'.'.join(place)}", table.etag)
    put_table(change, table.share, table.schema, table.name, changed, only if listed else ALWAYS)


def delete_table(
    change: AccessChange, share: str, schema: str, name: str, only: Precondition = ALWAYS
) -> None:
    if (table := _schema(change, share, schema).tables.get(name.lower())) is None:
        raise NotFound(
            f'The schema {share}.{schema} lists no table "{name}". '
            "To stop sharing one that it discovers, put it under the schema's exclude."
        )
    only.require(f"The table {share}.{schema}.{name}", table_etag(table))
    _delete_table(change, share, schema, name)
    _end_exemptions(change, share, lambda entry: entry == f"{schema}.{name}".lower())


def set_exemption(
    change: AccessChange, share: str, schema: str, table: str, *, is_exempt: bool
) -> None:
    """Adds a table to its share's `exempt`, or takes it out."""
    settings, entry = _share(change, share).settings, f"{schema}.{table}"
    others = [each for each in settings.exempt if each.lower() != entry.lower()]
    patch_share(change, share, {"exempt": [*others, entry] if is_exempt else others})
    if _share(change, share).settings.exempts(schema, table) != is_exempt:
        raise ConfigError(f"The share exempts all of {schema}. Change that there.", at=["exempt"])


def exclude_table(change: AccessChange, share: str, schema: str, name: str) -> None:
    """Stops sharing a table that a schema discovers."""
    patterns = _schema(change, share, schema).settings.exclude
    patch_schema(change, share, schema, {"exclude": [*patterns, name]})


def _delete_schema(change: AccessChange, share: str, name: str) -> None:
    owner, stored = _share(change, share), _schema(change, share, name)
    for table in sorted(stored.tables):
        _delete_table(change, share, name, table)
    names = owner.settings.name, stored.settings.name
    change.store("schema", names, stored.settings.as_values(), None)


def _delete_table(change: AccessChange, share: str, schema: str, name: str) -> None:
    owner, stored = _share(change, share), _schema(change, share, schema)
    table = stored.tables[name.lower()]
    names = owner.settings.name, stored.settings.name, table.name
    change.store("table", names, table.as_values(), None)


def _end_exemptions(change: AccessChange, share: str, is_gone: Callable[[str], bool]) -> None:
    """Takes deleted tables out of a share's `exempt`.

    A later table of the same name must not be exempt without anybody saying so.
    """
    settings = _share(change, share).settings
    left = [entry for entry in settings.exempt if not is_gone(entry.lower())]
    if len(left) < len(settings.exempt):
        values = settings.as_values()
        change.store("share", (settings.name,), values, values | {"exempt": left})


def _is_as_discovered(
    change: AccessChange, share: str, schema: str, name: str, values: Document
) -> bool:
    """Whether a table is sent back as it was read. Listing it would take it from other schemas."""
    keys = editable_keys(values, TableView, name)
    if keys.keys() != {"name", "location"} or name.lower() in _schema(change, share, schema).tables:
        return False
    offers = discovered_at(change.state, Location.parse(str(keys["location"])).resolved())
    return any(offer.name.lower() == f"{share}.{schema}.{name}".lower() for offer in offers)


def _store_schema(
    change: AccessChange, share: str, schema: SchemaSettings, resolve: Resolve
) -> None:
    stored = _share(change, share).schemas.get(schema.name.lower())
    resolved: dict[str, object] = {}
    owner = _share(change, share).settings
    own = kept_places.for_schema(resolve, owner, stored.settings, schema) if stored else resolve
    if schema.discover:
        resolved["discover"] = tuple(str(own(text, "discover")) for text in schema.discover)
    if schema.table_defaults.auxiliary_locations:
        resolved["table_defaults"] = _with_resolved_auxiliaries(schema.table_defaults, own)
    _require_servable(change, share, schema)
    before = stored.settings.as_values() if stored else None
    after = schema.model_copy(update=resolved).as_values("tables")
    if before and _keeps_releases(change, share, schema.name):
        defaults = (keys.get("tableDefaults", {}) for keys in (after, before))
        if kept_defaults := with_stored_releases(*defaults):
            after["tableDefaults"] = kept_defaults
    change.store("schema", (share, schema.name), before, after)

    kept = {table.name.lower() for table in schema.tables}
    for name in sorted(set(stored.tables if stored else ()) - kept):
        _delete_table(change, share, schema.name, name)
    for table in schema.tables:
        _store_table(change, share, _schema(change, share, schema.name), table, resolve)


def _store_table(
    change: AccessChange, share: str, schema: StoredSchema, table: TableSettings, resolve: Resolve
) -> None:
    resolve = kept_places.for_table(resolve, _share(change, share).settings, schema, table)
    table = _with_resolved_auxiliaries(_with_resolved_sources(table, resolve), resolve)
    earlier = schema.tables.get(table.name.lower())
    names = share, schema.settings.name, table.name
    before = earlier.as_values() if earlier else None
    after = table.as_values()
    is_same_table = earlier and earlier.location == table.location  # A view has none.
    if before and is_same_table and _keeps_releases(change, *names):
        after = with_stored_releases(after, before)
    change.store("table", names, before, after)


def _keeps_releases(change: AccessChange, *names: str) -> bool:
    """Whether an object keeps its `columnsSince` if that is left out. A PATCH can remove it."""
    place, scope = tuple(name.lower() for name in names), change.scope
    is_removed = not scope.removed_by_name.isdisjoint({(place, "columnsSince"), (place, "*")})
    return scope.way == "request" and not is_removed


def with_allowed_sources(settings: Settings, table: TableSettings) -> TableSettings:
    """Gives a table as the API would store it, or refuses a place that it may not read."""
    return _with_resolved_sources(table, partial(allowed_location, settings))


def _with_resolved_sources(table: TableSettings, resolve: Resolve) -> TableSettings:
    if table.view is None:
        return table.model_copy(update={"location": str(resolve(table.location, "location"))})
    sources = {}
    for name, source in table.view.tables.items():
        source = source.model_copy(update={"location": str(resolve(source.location, "tables"))})
        sources[name] = _with_resolved_auxiliaries(source, resolve)
    return table.model_copy(update={"view": table.view.model_copy(update={"tables": sources})})


def _with_resolved_auxiliaries(options: _Options, resolve: Resolve) -> _Options:
    places = tuple(str(resolve(text, "auxiliaryLocations")) for text in options.auxiliary_locations)
    return options.model_copy(update={"auxiliary_locations": places}) if places else options


def _require_servable(
    change: AccessChange, share: str, schema: SchemaSettings, table: TableSettings | None = None
) -> None:
    """Checks one table, or all of a schema's, with the defaults that bind them."""
    settings = _share(change, share).settings
    entries = settings.entries_of(schema)
    if table:
        entries = ((place, location, table) for place, location in table.locations())
    for _, location, each in entries:
        change.scope.check_effort()
        try:
            options = settings.options_of(schema, each)
            settings.require_consistent(schema, each, location)
        except ValueError as error:
            name = each if isinstance(each, str) else each.name
            raise ConfigError(f"{error}" if table else f"{schema.name}.{name}: {error}") from None
        _require_no_config_error(change, location, options)
        is_table = not isinstance(each, str)
        if misnamed := change.files.settings.naming_error(location, is_table=is_table):
            raise ConfigError(misnamed, at=["location" if is_table else "discover"])


def _require_no_config_error(change: AccessChange, location: str, options: TableOptions) -> None:
    if config_error := change.files.settings.config_error_for(location, options):
        raise ConfigError(config_error)


def _allowed(change: AccessChange) -> Resolve:
    return partial(allowed_location, change.files.settings)


def _share(change: AccessChange, name: str) -> StoredShare:
    if (stored := change.revision.shares.get(name.lower())) is None:
        change.definitions.require_editable_share(name.lower())
        raise NotFound(f'There is no share "{name}".')
    return stored


def _schema(change: AccessChange, share: str, name: str) -> StoredSchema:
    if (stored := _share(change, share).schemas.get(name.lower())) is None:
        raise NotFound(f'The share {share} has no schema "{name}".')
    return stored
