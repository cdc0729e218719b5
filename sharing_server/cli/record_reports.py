"""What the commands `usage` and `reads` have in common."""

import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import click

from sharing_server.admin.administration import Administration
from sharing_server.admin.plain_values import plain
from sharing_server.admin.views.periods import TablePeriod
from sharing_server.api.server import run
from sharing_server.cli.command_state import open_administration
from sharing_server.cli.remote import AdminClient
from sharing_server.config.document import Document
from sharing_server.paging import Page

T = TypeVar("T")
QueryT = TypeVar("QueryT", bound=TablePeriod)

_OPTIONS = (
    click.option("--recipient", help="Only this one's."),
    click.option("--share", help="Only of this one."),
    click.option("--table", help="Only of this one."),
    click.option("--door", help="Only through this one."),
    click.option("--month", metavar="YYYY-MM", help="Only this one, in UTC."),
    click.option("--since", metavar="DAY", help="The first day, in UTC."),
    click.option("--until", metavar="DAY", help="The last day, in UTC."),
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet."),
)


def record_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class RecordReport(Generic[QueryT]):
    """One kind of records, from a server's API or straight from the database."""

    route: str
    model: type[QueryT]
    page: Callable[[Administration, QueryT], Awaitable[Page[Any]]]
    csv: Callable[[Administration, QueryT], AsyncIterator[bytes]]

    def print(
        self,
        filters: Mapping[str, str | None],
        config: Path,
        server: AdminClient | None,
        as_table: Callable[[list[Document], QueryT], str],
        *,
        as_csv: bool,
        as_json: bool,
    ) -> None:
        values = {key: value for key, value in filters.items() if value}
        if as_csv and as_json:
            raise click.UsageError("Give either --csv or --json.")
        query = self.model.from_values(values, None)
        if as_csv and server:
            sys.stdout.buffer.write(
                server.call("GET", self.route, query=values | {"format": "csv"})
            )
        elif as_csv:
            run(_write(self.csv(_administration(config), query)))
        else:
            items = [*server.items(self.route, values)] if server else self._items(config, query)
            click.echo(json.dumps(items, indent=2) if as_json else as_table(items, query))

    def _items(self, config: Path, query: QueryT) -> list[Document]:
        pages = run(_all(query.all_pages(partial(self.page, _administration(config)))))
        return [plain(item) for page in pages for item in page]


def aligned(rows: Sequence[Sequence[str]], numbers: int) -> list[str]:
    """Lays cells out in columns. The last few hold `numbers`, which go to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust] * (len(widths) - numbers) + [str.rjust] * numbers
    return [
        "  ".join(
            align(text, width) for align, text, width in zip(aligns, row, widths, strict=True)
        )
        for row in rows
    ]


def _administration(config: Path) -> Administration:
    administration = open_administration(config)
    administration.require_database()
    return administration


async def _all(parts: AsyncIterator[T]) -> list[T]:
    return [part async for part in parts]


async def _write(chunks: AsyncIterator[bytes]) -> None:
    async for chunk in chunks:
        sys.stdout.buffer.write(chunk)
