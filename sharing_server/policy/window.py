"""Keeps the rows of the last so many days, by a column of dates or timestamps."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import orjson
import pyarrow as pa

from sharing_server.config.renames import Renames
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import TIMESTAMPS, parse_value
from sharing_server.policy.partition_filter import invalid_partition_value
from sharing_server.policy.refusal import inapplicable


def today() -> date:
    return datetime.now(UTC).date()


@dataclass(frozen=True)
class Window:
    """A table's `window`. It has a first day once it is told which day it is."""

    column: str
    days: int
    today: date | None = None
    renames: Renames = field(default_factory=Renames)

    @property
    def first_day(self) -> date:
        assert self.today, "Policy.on has to come first"
        return self.today - timedelta(days=self.days)

    def column_in(self, configuration: TableConfiguration) -> Column:
        column = configuration.schema.find(self._path(configuration))
        if column is None:
            raise inapplicable(f"window: there is no column {self.column}")
        if column.type not in TIMESTAMPS | {"date"}:
            raise inapplicable(
                f"window: {self.column} is of type {column.type}, not a date or a timestamp"
            )
        return column

    def sql(self, configuration: TableConfiguration) -> str:
        """Writes the window as the condition of a `rowFilter`."""
        names = (name.replace("`", "``") for name in self._path(configuration))
        return f"`{'`.`'.join(names)}` >= '{self.first_day}'"

    def mask(self, batch: FileBatch, configuration: TableConfiguration) -> pa.Array:
        """Marks the files that are inside a window on a partition column. A null is outside."""
        column, partitions = self.column_in(configuration), batch.partitions()
        texts = (orjson.loads(p).get(column.physical_name) for p in partitions.dictionary.tolist())
        inside = [bool(text) and _day_of(text, column) >= self.first_day for text in texts]
        return pa.array(inside, pa.bool_()).take(partitions.indices).fill_null(False)

    def _path(self, configuration: TableConfiguration) -> list[str]:
        """Finds the column's path. Until a rename has been made, it has the name that is shown."""
        names = self.column, self.renames.shown(self.column)
        paths = [path for name in names for path in ([name], name.split("."))]
        return next(filter(configuration.schema.find, paths), self.column.split("."))


def _day_of(text: str, column: Column) -> date:
    if re.match(r"(-\d{4}|\+?\d{5})\d*-\d\d-\d\d", text):  # A year that Python does not have.
        return date.min if text[0] == "-" else date.max
    try:
        value = parse_value(text, column.type)
        if isinstance(value, datetime):
            value = value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).date()
    except (ValueError, ArithmeticError) as error:
        raise invalid_partition_value(error) from None
    assert isinstance(value, date)
    return value
