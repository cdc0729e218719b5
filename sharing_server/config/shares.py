"""The `shares` section: what is on offer."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Literal, Self

import orjson
from pydantic import AfterValidator, Field, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.share_defaults import with_share_defaults
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import (
    Name,
    OneOrMany,
    SearchText,
    ShareName,
    TableText,
    Texts,
    catalog_named_by,
    require_distinct,
)
from sharing_server.config.views import ViewSettings
from sharing_server.config.yaml_text import KeyPath

# The limits are the protocol's.
_ShortText = Annotated[str, Field(max_length=255)]
Comment = Annotated[str, Field(max_length=65_536)]

ANY_TABLE = "*"
"""The name that stands for all of a schema's tables, present and future."""
PARQUET = "parquet"


def _exemptions(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        schema, _, table = entry.partition(".")
        is_pattern = ANY_TABLE in schema or (ANY_TABLE in table and table != ANY_TABLE)
        if not (schema and table) or "." in table or " " in entry or is_pattern:
            raise ValueError(f'write "{entry}" as SCHEMA.TABLE, or as SCHEMA.* for a whole schema')
    return entries


class TableSettings(TableOptions):
    """One entry of a schema's `tables`."""

    name: Name
    location: TableText = ""
    view: ViewSettings | None = None
    """The SQL that gives its rows, in place of a `location`."""
    id: str = ""
    comment: Comment = ""
    former_names: Annotated[tuple[Name, ...], OneOrMany] = ()
    format: Literal["delta", "parquet"] = "delta"
    """What a folder holds. A table in a catalog has the catalog's format."""

    @property
    def is_derived(self) -> bool:
        """Whether its own keys show that this server writes its log."""
        return self.format != "delta" or self.view is not None

    def locations(self) -> list[tuple[KeyPath, str]]:
        """Lists its location, or those of its view's tables, each with the keys that lead to it."""
        sources = self.view.tables if self.view else {}
        places: list[tuple[KeyPath, str]] = [
            (("view", "tables", name), source.location) for name, source in sources.items()
        ]
        return places or [((), self.location)]

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if not (self.location or self.view):
            raise problem('"location" is missing; give that, or else a "view"', "location")
        if self.view and (self.location or self.format != "delta"):
            raise problem("a view has no location or format; its tables do", "view")
        if self.format == PARQUET and catalog_named_by(self.location):
            raise problem("format: parquet is for a folder, not a table in a catalog", "format")
        return self


class SchemaSettings(Section):
    """One entry of a share's `schemas`."""

    name: Name
    tables: tuple[TableSettings, ...] = ()
    discover: Annotated[tuple[SearchText, ...], OneOrMany] = ()
    exclude: Texts = ()
    """Patterns for the names or folders of tables that `discover` passes by."""
    table_defaults: TableOptions = TableOptions()

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        require_distinct((table.name for table in self.tables), "tables")
        taken = {table.name.lower() for table in self.tables}
        for index, table in enumerate(self.tables):
            for name in table.former_names:
                if name.lower() in taken:
                    message = f'formerNames: "{name}" is already a name in this schema'
                    raise problem(message, "tables", index, "formerNames")
                taken.add(name.lower())
            try:
                self.options_of(table)
            except ValueError as error:
                raise problem(str(error), "tables", index) from None
        return self

    def excludes(self, name: str, path: str) -> bool:
        """Whether `exclude` has a table's name, its path below `discover`, or a folder on it."""
        folders = path.lower().split("/")
        texts = [name.lower(), *("/".join(folders[: end + 1]) for end in range(len(folders)))]
        patterns = [pattern.lower().strip("/") for pattern in self.exclude]
        return any(
            text == pattern or fnmatchcase(text, pattern) for text in texts for pattern in patterns
        )

    def options_of(self, table: TableSettings) -> TableOptions:
        """Gives the schema's defaults, overridden by what the table itself sets."""
        defaults = self.table_defaults.for_table(table.name)
        return defaults.overridden_by(table.for_table(table.name))


class ShareSettings(Section):
    """One entry of `shares`."""

    name: ShareName
    id: str = ""
    display_name: _ShortText = ""
    comment: Comment = ""
    properties: dict[_ShortText, Annotated[str, Field(max_length=1000)]] = Field(
        default_factory=dict, max_length=50
    )
    table_defaults: TableOptions = TableOptions()
    """The keys that bind every table of the share. Nothing in a schema or a table lifts them."""
    exempt: Annotated[Texts, AfterValidator(_exemptions)] = ()
    """The tables that `tableDefaults` do not bind, each as SCHEMA.TABLE or SCHEMA.*."""
    schemas: tuple[SchemaSettings, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((schema.name for schema in self.schemas), "schemas")
        for index, schema in enumerate(self.schemas):
            for place, location, table in self.entries_of(schema):
                try:
                    self.require_consistent(schema, table, location)
                except ValueError as error:
                    raise problem(str(error), "schemas", index, *place) from None
        return self

    @property
    def digest(self) -> str:
        """A hash that tells this share from another of its name.

        The order of schemas and tables is no part.
        """
        schemas = {
            schema.name.lower(): [
                schema.as_values("tables"),
                {table.name.lower(): table.as_values() for table in schema.tables},
            ]
            for schema in self.schemas
        }
        text = orjson.dumps([self.as_values("schemas"), schemas], option=orjson.OPT_SORT_KEYS)
        return sha256(text).hexdigest()[:32]

    def exempts(self, schema: str, table: str) -> bool:
        names = {f"{schema}.{table}".lower(), f"{schema}.{ANY_TABLE}".lower()}
        return not names.isdisjoint(self._exempt_names)

    def options_of(self, schema: SchemaSettings, table: TableSettings | str) -> TableOptions:
        """Gives the keys in force for a listed table, or for a discovered one of some name."""
        if isinstance(table, str):
            name, own = table, schema.table_defaults
            if table != ANY_TABLE:
                own = own.for_table(table)
        else:
            name, own = table.name, schema.options_of(table)
        if self.exempts(schema.name, name):
            return own
        defaults = self.table_defaults
        return with_share_defaults(own, defaults if name == ANY_TABLE else defaults.for_table(name))

    def require_consistent(
        self, schema: SchemaSettings, table: TableSettings | str, location: str
    ) -> None:
        """Raises ValueError if the keys in force for a table cannot go together."""
        options = self.options_of(schema, table)
        if "dir" in options.access_modes and not isinstance(table, str) and table.is_derived:
            raise ValueError(
                "accessModes: dir is for a Delta table, which has a log in its folder for engines "
                "to read. This table has none; use url"
            )
        options.require_consistent(location)

    def entries_of(
        self, schema: SchemaSettings
    ) -> Iterator[tuple[KeyPath, str, TableSettings | str]]:
        """Yields where a schema gives a location, that location, and what `options_of` takes."""
        for index, table in enumerate(schema.tables):
            for place, location in table.locations():
                yield ("tables", index, *place), location, table
        prefix = f"{schema.name.lower()}."
        exempt = [
            name.removeprefix(prefix) for name in self._exempt_names if name.startswith(prefix)
        ]
        listed = {table.name.lower() for table in schema.tables}
        for index, location in enumerate(schema.discover):
            for name in sorted({ANY_TABLE, *exempt} - listed):
                yield ("discover", index), location, name

    @property
    def _exempt_names(self) -> frozenset[str]:
        return _lowered(self.exempt)


@lru_cache(maxsize=256)
def _lowered(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name.lower() for name in names)
