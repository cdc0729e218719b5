"""Usage and the trail, as pages and as CSV."""

import io
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass, fields
from datetime import date
from functools import partial
from typing import Annotated, Any, Literal

import orjson
import pyarrow as pa
from pydantic import BeforeValidator, Field
from pydantic.alias_generators import to_camel

from sharing_server.admin.administration import Administration
from sharing_server.admin.views.paging import Search
from sharing_server.database.connection import Database
from sharing_server.database.tables import USAGE_KEYS
from sharing_server.database.trail import TrailEntry, read_trail
from sharing_server.database.usage import read_usage
from sharing_server.doors.export.csv import CsvWriter, Guard
from sharing_server.paging import Page

_GROUP = "(day|recipient|share|table|door)"
_COLUMNS_OF_GROUP = {"table": ("share", "schema", "table")}


def _day(text: object) -> date:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(text)):
        raise ValueError(f"{text!r} is not a day like 2030-01-31")
    return date.fromisoformat(str(text))


_Day = Annotated[date, BeforeValidator(_day)]


class _Period(Search):
    since: _Day | None = None
    """The first day, in UTC."""
    until: _Day | None = None
    """The last day, in UTC."""
    month: str = Field(default="", pattern=r"^(\d{4}-(0[1-9]|1[0-2]))?$")
    """One month, such as 2030-01."""
    format: Literal["json", "csv"] = "json"
    """The format of the reply. CSV has all pages."""

    @property
    def days(self) -> tuple[str, str]:
        first, last = (self.since or date.min).isoformat(), (self.until or date.max).isoformat()
        return (
            (max(first, f"{self.month}-01"), min(last, f"{self.month}-31"))
            if self.month
            else (first, last)
        )

    def among(self, *keys: str) -> dict[str, str]:
        """Gives those of some keys that are set, with their values."""
        return {key: value for key in keys if (value := getattr(self, key))}


class UsageQuery(_Period):
    """Which usage is wanted, and how finely."""

    recipient: str = ""
    share: str = ""
    table: str = ""
    """Its full name, or its name alone."""
    door: str = ""
    by: str = Field(default="day,recipient,table,door", pattern=f"^{_GROUP}(,{_GROUP})*$")
    """Usage is summed over the keys that this leaves out."""


class TrailQuery(_Period):
    """Which entries of the trail are wanted. The newest come first."""

    actor: str = ""
    action: str = ""
    subject: str = ""


@dataclass(frozen=True)
class Usage:
    """Sums of audit records. A key is null if it was summed over, or the requests had none."""

    month: str | None
    day: str | None
    recipient: str | None
    share: str | None
    schema: str | None
    table: str | None
    door: str | None
    requests: int
    errors: int
    """The requests that were refused or failed."""
    files: int
    """The files whose URLs were handed out."""
    bytes: int
    """The size of those files, whether or not they were then fetched."""
    downloads: int
    """The files, ranges and exports that this server sent itself."""
    downloaded_bytes: int


async def list_usage(administration: Administration, query: UsageQuery) -> Page[Usage]:
    ledger = administration.state.revision.ledger
    groups = {c for group in query.by.split(",") for c in _COLUMNS_OF_GROUP.get(group, [group])}
    by = [key for key in USAGE_KEYS if key in groups]
    names = reversed(query.table.rsplit(".", 2)) if query.table else ()
    equal = dict(zip(("table", "schema", "share"), names, strict=False))
    if query.recipient:
        equal["recipient"] = ledger.label_for(query.recipient)
    rows = await administration.database.query(
        partial(
            read_usage,
            by=by,
            equal=equal | query.among("share", "door"),
            search=query.search.strip(),
            days=query.days,
            after=query.after(len(by)),
            count=query.max_results + 1,
        )
    )
    page = query.page(rows, lambda row: [row[key] for key in by])
    for row in page.items:
        row.update({key: row.get(key) or None for key in USAGE_KEYS})
        row["recipient"] = row["recipient"] and ledger.name_for(row["recipient"])
        row["month"] = (row["day"] or query.month)[:7] or None
    items = [Usage(**row) for row in page.items]
    return Page(items, page.next_page_token)


async def list_trail(database: Database, query: TrailQuery) -> Page[TrailEntry]:
    entries = await database.query(
        partial(
            read_trail,
            equal=query.among("actor", "action", "subject"),
            search=query.search.strip(),
            days=query.days,
            before_id=query.number_after(),
            count=query.max_results + 1,
        )
    )
    return query.page(entries, lambda entry: [str(entry.id)])


def usage_csv(administration: Administration, query: UsageQuery) -> AsyncGenerator[bytes, None]:
    return _csv(Usage, query.all_pages(partial(list_usage, administration)))


def trail_csv(database: Database, query: TrailQuery) -> AsyncGenerator[bytes, None]:
    return _csv(TrailEntry, query.all_pages(partial(list_trail, database)))


async def _csv(kind: type[Any], pages: AsyncIterator[Sequence[Any]]) -> AsyncGenerator[bytes, None]:
    """Yields pages as CSV. The writer of downloads keeps names from becoming formulas."""
    types = {f.name: pa.int64() if f.type is int else pa.string() for f in fields(kind)}
    schema = pa.schema({to_camel(name): type for name, type in types.items()})
    text = io.BytesIO()
    writer = CsvWriter(text, schema, Guard.SPREADSHEET)
    async for items in pages:
        if items:
            columns = [[_cell(getattr(item, name)) for item in items] for name in types]
            writer.write(pa.record_batch(columns, schema=schema))
        yield text.getvalue()
        text.seek(0)
        text.truncate()


def _cell(value: object) -> object:
    return orjson.dumps(value).decode() if isinstance(value, dict | list) else value
