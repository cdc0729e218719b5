"""Chooses among the rows of usage and of reads, by their names and their days."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Table, func

_AFTER_ANY_TIME = "T99"


@dataclass(frozen=True)
class RecordFilter:
    """The conditions of one query."""

    equal: Mapping[str, str]
    """The values of some columns, in any case."""
    search: str
    """Words, of which each must be in the name of the recipient or the table."""
    days: tuple[str, str]
    """The first day and the last."""

    def conditions(self, table: Table, time: ColumnElement[str]) -> Iterator[ColumnElement[bool]]:
        columns = table.c
        yield time.between(self.days[0], self.days[1] + _AFTER_ANY_TIME)
        for name, value in self.equal.items():
            if name == "recipient":  # An identity provider's names keep their case.
                yield columns.recipient == (value if ":" in value else value.lower())
            else:
                yield func.lower(columns[name]) == func.lower(value)
        names = columns.recipient + " " + columns.share + "." + columns.schema + "."
        for word in self.search.split():
            yield (names + columns.table).icontains(word, autoescape=True)
