"""The `shares` section: what is on offer."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.row_filters import checked_row_filter
from sharing_server.config.values import (
    Name,
    OneOrMany,
    SearchText,
    ShareName,
    StoreText,
    TableText,
    Texts,
    catalog_named_by,
    property_named_by,
    require_distinct,
)
from sharing_server.config.yaml_text import Place


def _filter_values(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not texts or not all(texts):
        raise ValueError("needs a value; a null partition is in nobody's slice")
    if any("${" in text and not property_named_by(text) for text in texts):
        raise ValueError("write a property as a whole value: ${recipient.NAME}")
    return texts


class TableOptions(Section):
    """What recipients may do with a table, and which part of it they see."""

    history_shared: bool | None = None
    cdf_enabled: bool = False  # The reference server's name for historyShared before 1.0.
    start_version: NonNegativeInt = 0
    auxiliary_locations: Annotated[tuple[StoreText, ...], OneOrMany] = ()
    partition_filter: dict[str, Annotated[Texts, AfterValidator(_filter_values)]] = Field(
        default_factory=dict
    )
    hide_columns: Texts = ()
    row_filter: Annotated[str, AfterValidator(checked_row_filter)] | None = None
    purge_deleted_rows: bool = False
    access_modes: Annotated[tuple[Literal["url", "dir"], ...], OneOrMany, Field(min_length=1)] = (
        "url",
    )

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        require_distinct(self.partition_filter, "partitionFilter")
        return self

    @property
    def shares_history(self) -> bool:
        return self.cdf_enabled if self.history_shared is None else self.history_shared

    @property
    def key_that_needs_copies(self) -> str | None:
        keys = {
            "hideColumns": self.hide_columns,
            "rowFilter": self.row_filter,
            "purgeDeletedRows": self.purge_deleted_rows,
        }
        return next((key for key, value in keys.items() if value), None)

    def obstacle_to_directory_access(self, location: str) -> str | None:
        """What forbids directory credentials, which open the whole log and all of its files."""
        obstacles = {
            "a catalog, which alone knows the latest commits": catalog_named_by(location),
            "a local folder": any(p[0] == "/" for p in (location, *self.auxiliary_locations)),
            "partitionFilter": self.partition_filter,
            "startVersion": self.start_version,
            "unshared history; set historyShared": not self.shares_history,
        }
        return next(
            (name for name, applies in obstacles.items() if applies), self.key_that_needs_copies
        )


class TableSettings(TableOptions):
    """One entry of a schema's `tables`."""

    name: Name
    location: TableText
    id: str = ""


class SchemaSettings(Section):
    """One entry of a share's `schemas`."""

    name: Name
    tables: tuple[TableSettings, ...] = ()
    discover: Annotated[tuple[SearchText, ...], OneOrMany] = ()
    table_defaults: TableOptions = TableOptions()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((table.name for table in self.tables), "tables")
        for place, location, options in self.sources():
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
        own = table.model_fields_set & TableOptions.model_fields.keys()
        if "cdf_enabled" in own:
            own.add("history_shared")
        update = {key: getattr(table, key) for key in own}
        # Restrictions add up, so that filtering one more column cannot lift the schema's filter.
        defaults = self.table_defaults
        filters = (*defaults.partition_filter.items(), *table.partition_filter.items())
        update["partition_filter"] = {column.lower(): values for column, values in filters}
        update["hide_columns"] = (*defaults.hide_columns, *table.hide_columns)
        if defaults.row_filter and table.row_filter:
            update["row_filter"] = f"({defaults.row_filter}\n) AND ({table.row_filter}\n)"
        return defaults.model_copy(update=update)


class ShareSettings(Section):
    """One entry of `shares`."""

    name: ShareName
    id: str = ""
    schemas: tuple[SchemaSettings, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((schema.name for schema in self.schemas), "schemas")
        return self
