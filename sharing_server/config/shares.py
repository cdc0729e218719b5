"""The `shares` section: what is on offer."""

from typing import Annotated, Self

from pydantic import NonNegativeInt, model_validator

from sharing_server.config.document import Section
from sharing_server.config.values import LocationText, Name, OneOrMany, ShareName, require_distinct


class TableOptions(Section):
    history_shared: bool | None = None
    cdf_enabled: bool = False  # The reference server's name for historyShared before 1.0.
    start_version: NonNegativeInt = 0
    auxiliary_locations: Annotated[tuple[LocationText, ...], OneOrMany] = ()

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
        return self.table_defaults.model_copy(update={key: getattr(table, key) for key in own})


class ShareSettings(Section):
    name: ShareName
    id: str = ""
    schemas: tuple[SchemaSettings, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((schema.name for schema in self.schemas), "schemas")
        return self
