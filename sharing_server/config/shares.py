"""The `shares` section: what is on offer."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import (
    Name,
    OneOrMany,
    SearchText,
    ShareName,
    TableText,
    require_distinct,
)
from sharing_server.config.yaml_text import Place

# The limits are the protocol's.
_ShortText = Annotated[str, Field(max_length=255)]
Comment = Annotated[str, Field(max_length=65_536)]


class TableSettings(TableOptions):
    """One entry of a schema's `tables`."""

    name: Name
    location: TableText
    id: str = ""
    comment: Comment = ""
    former_names: Annotated[tuple[Name, ...], OneOrMany] = ()


class SchemaSettings(Section):
    """One entry of a share's `schemas`."""

    name: Name
    tables: tuple[TableSettings, ...] = ()
    discover: Annotated[tuple[SearchText, ...], OneOrMany] = ()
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

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for place, location, options in self.sources():
            if options.window and options.shares_history:
                raise problem(
                    "window cannot go with historyShared, as rows leave it without a commit that "
                    "a stream could be told of. To limit the history, use historyWindow",
                    *place,
                )
            if "dir" in options.access_modes and (
                obstacle := options.obstacle_to_directory_access(location)
            ):
                message = f"accessModes: dir opens the whole log, so it cannot go with {obstacle}"
                raise problem(message, *place)
        return self

    def sources(self) -> Iterator[tuple[Place, str, TableOptions]]:
        """Each table and each place to discover some, after where in the schema it is written."""
        for index, table in enumerate(self.tables):
            yield ("tables", index), table.location, self.options_of(table)
        for index, location in enumerate(self.discover):
            yield ("discover", index), location, self.table_defaults

    def options_of(self, table: TableSettings) -> TableOptions:
        """The schema's defaults, overridden by what the table itself sets."""
        return self.table_defaults.overridden_by(table)


class ShareSettings(Section):
    """One entry of `shares`."""

    name: ShareName
    id: str = ""
    display_name: _ShortText = ""
    comment: Comment = ""
    properties: dict[_ShortText, Annotated[str, Field(max_length=1000)]] = Field(
        default_factory=dict, max_length=50
    )
    schemas: tuple[SchemaSettings, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((schema.name for schema in self.schemas), "schemas")
        return self
