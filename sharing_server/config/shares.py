"""The `shares` section: what is on offer."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from sharing_server.config.document import Section
from sharing_server.config.values import (
    LocationText,
    Name,
    OneOrMany,
    ShareName,
    Texts,
    require_distinct,
)

PROPERTY = re.compile(r"\$\{recipient\.([\w-]+)\}")


def property_named_by(text: str) -> str | None:
    found = PROPERTY.fullmatch(text)
    return found[1] if found else None


def _filter_values(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not texts or not all(texts):
        raise ValueError("needs a value; a null partition is in nobody's slice")
    if any("${" in text and not property_named_by(text) for text in texts):
        raise ValueError("write a property as a whole value: ${recipient.NAME}")
    return texts


class TableOptions(Section):
    history_shared: bool | None = None
    cdf_enabled: bool = False  # The reference server's name for historyShared before 1.0.
    start_version: NonNegativeInt = 0
    auxiliary_locations: Annotated[tuple[LocationText, ...], OneOrMany] = ()
    partition_filter: dict[str, Annotated[Texts, AfterValidator(_filter_values)]] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        require_distinct(self.partition_filter, "partitionFilter")
        return self

    @property
    def shares_history(self) -> bool:
        return self.cdf_enabled if self.history_shared is None else self.history_shared


class TableSettings(TableOptions):
    name: Name
    location: LocationText
    id: str = ""


class SchemaSettings(Section):
    name: Name
    tables: tuple[TableSettings, ...] = ()
    discover: Annotated[tuple[LocationText, ...], OneOrMany] = ()
    table_defaults: TableOptions = TableOptions()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((table.name for table in self.tables), "tables")
        return self

    def options_of(self, table: TableSettings) -> TableOptions:
        """The schema's defaults, overridden by what the table itself sets."""
        own = table.model_fields_set & TableOptions.model_fields.keys()
        if "cdf_enabled" in own:
            own.add("history_shared")
        update = {key: getattr(table, key) for key in own}
        # Restrictions add up, so that filtering one more column cannot lift the schema's filter.
        filters = (*self.table_defaults.partition_filter.items(), *table.partition_filter.items())
        update["partition_filter"] = {column.lower(): values for column, values in filters}
        return self.table_defaults.model_copy(update=update)


class ShareSettings(Section):
    name: ShareName
    id: str = ""
    schemas: tuple[SchemaSettings, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((schema.name for schema in self.schemas), "schemas")
        return self
