"""Usage and the trail, as pages and as CSV."""

import io
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import orjson
import pyarrow as pa
from pydantic import Field
from pydantic.alias_generators import to_camel

from sharing_server.admin.administration import Administration
from sharing_server.admin.views.periods import Period, TablePeriod
from sharing_server.database.connection import Database
from sharing_server.database.tables import USAGE_KEYS
from sharing_server.database.trail import TrailEntry, read_trail
from sharing_server.database.usage import read_usage
from sharing_server.doors.export.csv import CsvWriter, Guard
from sharing_server.paging import Page

_GROUP = "(day|recipient|share|table|door)"
_COLUMNS_OF_GROUP = {"table": ("share", "schema", "table")}


class UsageQuery(TablePeriod):
    """Which usage is wanted, and how finely."""

    by: str = Field(default="day,recipient,table,door", pattern=f"^{_GROUP}(,{_GROUP})*$")
    """Usage is summed over the keys that this leaves out."""


class TrailQuery(Period):
    """Which entries of the trail are wanted. The newest come first."""

    actor: str = ""
    """Its name, with or without a prefix such as "oidc:"."""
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
    data_bytes: int
    """The figure to bill on, in which nothing that a client asks for again is counted.

    It is the size of the files handed out through Delta Sharing, and what other doors sent.
    """
    since: str | None
    """The first day that is summed, or null if there is no bound."""
    until: str | None
    """The last."""


async def list_usage(administration: Administration, query: UsageQuery) -> Page[Usage]:
    ledger = administration.state.revision.ledger
    groups = {c for group in query.by.split(",") for c in _COLUMNS_OF_GROUP.get(group, [group])}
    by = [key for key in USAGE_KEYS if key in groups]
    rows = await administration.database.query(
        partial(
            read_usage,
            by=by,
            wanted=query.as_filter(ledger),
            after=query.after(len(by)),
            count=query.max_results + 1,
        )
    )
    page = query.page(rows, lambda row: [row[key] for key in by])
    for row in page.items:
        row.update({key: row.get(key) or None for key in USAGE_KEYS})
        row["recipient"] = row["recipient"] and ledger.name_for(row["recipient"])
        row["month"] = (row["day"] or query.month)[:7] or None
        row["since"], row["until"] = (row["day"] or (day and str(day)) for day in query.bounds)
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
    return csv_of(Usage, query.all_pages(partial(list_usage, administration)))


def trail_csv(database: Database, query: TrailQuery) -> AsyncGenerator[bytes, None]:
    return csv_of(TrailEntry, query.all_pages(partial(list_trail, database)))


async def csv_of(
    kind: type[Any], pages: AsyncIterator[Sequence[Any]]
) -> AsyncGenerator[bytes, None]:
    """Yields pages as CSV. The writer of downloads keeps names from becoming formulas."""
    types = {
        f.name: pa.int64() if f.type in (int, int | None) else pa.string() for f in fields(kind)
    }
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
