"""The days and names by which usage, reads and the trail are chosen."""

import calendar
import re
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from sharing_server.admin.views.paging import Search
from sharing_server.database.ledger import Ledger
from sharing_server.database.record_filters import RecordFilter


def _day(text: object) -> date:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(text)):
        raise ValueError(f"{text!r} is not a day like 2030-01-31")
    return date.fromisoformat(str(text))


def _month(text: object) -> object:
    if not re.fullmatch(_MONTH, str(text)):
        raise ValueError(f"{text!r} is not a month like 2030-01")
    return text


_MONTH = r"^([1-9]\d{3}-(0[1-9]|1[0-2]))?$"
_Day = Annotated[date, BeforeValidator(_day)]
_Month = Annotated[str, Field(pattern=_MONTH), BeforeValidator(_month)]


class Period(Search):
    """A page of the records of some days."""

    since: _Day | None = None
    """The first day, in UTC."""
    until: _Day | None = None
    """The last day, in UTC."""
    month: _Month = ""
    """One month, such as 2030-01."""
    format: Literal["json", "csv"] = "json"
    """The format of the reply. CSV has all pages."""

    @field_validator("until")
    @classmethod
    def _in_order(cls, until: date | None, info: ValidationInfo) -> date | None:
        if until and (since := info.data.get("since")) and until < since:
            raise ValueError(f"the last day, {until}, is before the first, {since}")
        return until

    @property
    def bounds(self) -> tuple[date | None, date | None]:
        """The first day and the last, within any month. None leaves that end open."""
        if not self.month:
            return self.since, self.until
        first = date.fromisoformat(f"{self.month}-01")
        last = first.replace(day=calendar.monthrange(first.year, first.month)[1])
        return max(self.since or first, first), min(self.until or last, last)

    @property
    def days(self) -> tuple[str, str]:
        first, last = self.bounds
        return (first or date.min).isoformat(), (last or date.max).isoformat()

    def between(self, first: date, last: date) -> Self:
        return self.model_copy(update={"since": first, "until": last, "month": ""})

    def file_name(self, kind: str) -> str:
        """Names a CSV file after its period, such as usage-from-2030-01-01-to-2030-01-31.csv."""
        ends = zip(("from", "to"), self.bounds, strict=True)
        return "-".join([kind, *(f"{word}-{day}" for word, day in ends if day)]) + ".csv"

    def among(self, *keys: str) -> dict[str, str]:
        """Gives those of some keys that are set, with their values."""
        return {key: value for key in keys if (value := getattr(self, key))}


class TablePeriod(Period):
    """A page of the records of some days, recipients and tables."""

    recipient: str = ""
    share: str = ""
    table: str = ""
    """Its full name, or its name alone."""
    door: str = ""

    def as_filter(self, ledger: Ledger, *more_keys: str) -> RecordFilter:
        names = reversed(self.table.rsplit(".", 2)) if self.table else ()
        equal = dict(zip(("table", "schema", "share"), names, strict=False))
        if self.recipient:
            equal["recipient"] = ledger.label_for(self.recipient)
        return RecordFilter(equal | self.among("share", "door", *more_keys), self.search, self.days)
