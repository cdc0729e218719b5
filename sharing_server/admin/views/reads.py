"""Who read what, as pages and as CSV."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from sharing_server.admin.administration import Administration
from sharing_server.admin.views.periods import TablePeriod
from sharing_server.admin.views.records import csv_of
from sharing_server.database.ledger import Ledger
from sharing_server.database.locked_rows import Record
from sharing_server.database.reads import find_reads
from sharing_server.paging import Page
from sharing_server.telemetry.readings import ReadKind


class ReadsQuery(TablePeriod):
    """Which reads are wanted. The newest come first."""

    kind: ReadKind | Literal[""] = ""


@dataclass(frozen=True)
class Read:
    """All that one recipient read of a table in one way, under the same terms, in one hour.

    Polls are summed up by the day, and have no terms, as they get no rows.
    """

    time: str
    """When the first of its requests ended."""
    last_time: str
    recipient: str
    share: str
    schema: str
    table: str
    door: str
    kind: ReadKind
    versions: str
    """The table's versions that it was of, such as "3, 5-9"."""
    first_version: int | None
    last_version: int | None
    requests: int
    files: int
    data_bytes: int
    """Its part of the figure in usage."""
    secret: str | None
    """The id of the secret that it went back to."""
    address: str
    """Where the last of its requests came from, or the destination that it went to."""
    columns: list[str] | None = None
    """The columns that the recipient could see, under the names that it saw."""
    column_list: list[str] = field(default_factory=list)
    """The policy's key `columns`."""
    hide_columns: list[str] = field(default_factory=list)
    mask_columns: dict[str, str] = field(default_factory=dict)
    row_filter: str | None = None
    properties: dict[str, list[str]] = field(default_factory=dict)
    """The recipient's values for those that the row filter names."""
    partition_filter: dict[str, list[str]] = field(default_factory=dict)
    """The values that were allowed, with the recipient's properties filled in."""
    window: str | None = None


async def list_reads(administration: Administration, query: ReadsQuery) -> Page[Read]:
    ledger = administration.state.revision.ledger
    rows = await administration.database.query(
        partial(
            find_reads,
            wanted=query.as_filter(ledger, "kind"),
            after=query.after(2),
            count=query.max_results + 1,
        )
    )
    page = query.page(rows, lambda row: [row["first_time"], row["id"]])
    return Page([_read(row, ledger) for row in page.items], page.next_page_token)


def reads_csv(administration: Administration, query: ReadsQuery) -> AsyncGenerator[bytes, None]:
    return csv_of(Read, query.all_pages(partial(list_reads, administration)))


def _read(row: Record, ledger: Ledger) -> Read:
    runs = [(start, end - 1) for start, end in row["versions"]]
    as_stored = ("last_time", "share", "schema", "table", "door", "kind", "address")
    return Read(
        time=row["first_time"],
        recipient=ledger.name_for(row["recipient"]),
        versions=", ".join(f"{a}-{b}" if a < b else str(a) for a, b in runs),
        first_version=runs[0][0] if runs else None,
        last_version=runs[-1][1] if runs else None,
        secret=row["secret"] or None,
        **{key: row[key] for key in (*as_stored, "requests", "files", "data_bytes")},
        **row["terms"] or {},
    )
