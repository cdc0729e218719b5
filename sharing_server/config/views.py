"""A table's `view`: the SQL that gives its rows, and the tables that it reads."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    WrapSerializer,
    model_validator,
)

from sharing_server.config.document import Section, problem
from sharing_server.config.values import (
    Duration,
    OneOrMany,
    StoreText,
    TableText,
    Texts,
    catalog_named_by,
    require_distinct,
)
from sharing_server.config.view_sql import words_of

_LONGEST_SQL = 100_000
_MOST_SOURCES = 100


class SourceSettings(Section):
    """One of the tables that a view reads. Its location alone may stand for it."""

    location: TableText
    format: Literal["delta", "parquet"] = "delta"
    auxiliary_locations: Annotated[tuple[StoreText, ...], OneOrMany] = ()

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if self.format != "delta" and catalog_named_by(self.location):
            raise problem("format: parquet is for a folder, not a table in a catalog", "format")
        return self


def _shortened(source: SourceSettings, write: SerializerFunctionWrapHandler) -> Any:
    return source.location if source.model_fields_set == {"location"} else write(source)


_Source = Annotated[
    SourceSettings,
    BeforeValidator(lambda value: {"location": value} if isinstance(value, str) else value),
    WrapSerializer(_shortened),
    WithJsonSchema({"type": ["string", "object"], "examples": ["s3://lake/orders"]}),
]


class ViewSettings(Section):
    """The `view` of a table."""

    sql: Annotated[str, Field(min_length=1, max_length=_LONGEST_SQL)]
    tables: Annotated[dict[str, _Source], Field(max_length=_MOST_SOURCES)]
    """The tables that the SQL reads, by the names that it has for them."""
    key: Texts = ()
    """Columns that tell the rows apart. A changed row is then an update in the change feed."""
    partition_by: Texts = ()
    refresh: Duration = timedelta(minutes=1)
    """The least time between two refreshes."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.tables:
            if not re.fullmatch(r"[A-Za-z_]\w{0,127}", name, re.ASCII):
                raise problem(f'"{name}" must be a name of letters, digits and _', "tables", name)
        if len({name.lower() for name in self.tables}) < len(self.tables):
            raise problem("two of the tables have one name (case does not count)", "tables")
        require_distinct(self.key, "key")
        require_distinct(self.partition_by, "partitionBy")
        return self

    @property
    def words(self) -> tuple[str, ...]:
        """The SQL without its layout and its comments, which change no row."""
        return words_of(self.sql)
