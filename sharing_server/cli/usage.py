"""The command `sharing-server usage`, which reports what recipients have used."""

import json
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from sharing_server.admin.administration import Administration
from sharing_server.admin.plain_values import plain
from sharing_server.admin.views.records import UsageQuery, list_usage, usage_csv
from sharing_server.api.server import run
from sharing_server.cli.command_state import open_administration
from sharing_server.cli.options import config_option, json_option, server_option
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.summaries import printable
from sharing_server.config.document import Document

T = TypeVar("T")

_FIGURES = {
    "requests": "requests",
    "errors": "errors",
    "files": "files",
    "bytes": "bytes handed out",
    "downloadedBytes": "bytes downloaded",
}


@click.command()
@click.option("--recipient", help="Only this one's.")
@click.option("--share", help="Only of this one.")
@click.option("--table", help="Only of this one.")
@click.option("--door", help="Only through this one.")
@click.option("--month", metavar="YYYY-MM", help="Only this one, in UTC.")
@click.option("--since", metavar="DAY", help="The first day, in UTC.")
@click.option("--until", metavar="DAY", help="The last day, in UTC.")
@click.option(
    "--by", metavar="KEYS", help="Sum over the others. [default: day,recipient,table,door]"
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@json_option
@config_option
@server_option
def usage(
    as_csv: bool,
    as_json: bool,
    config: Path,
    server: AdminClient | None,
    **filters: str | None,
) -> None:
    """Show what recipients have used."""
    values = {key: value for key, value in filters.items() if value}
    if as_csv and as_json:
        raise click.UsageError("Give either --csv or --json.")
    query = UsageQuery.from_values(values, None)
    if as_csv:
        if server:
            sys.stdout.buffer.write(server.call("GET", "usage", query=values | {"format": "csv"}))
        else:
            sys.stdout.buffer.writelines(run(_all(usage_csv(_administration(config), query))))
        return
    if server:
        items = [*server.items("usage", values)]
    else:
        pages = run(_all(query.all_pages(partial(list_usage, _administration(config)))))
        items = [plain(item) for page in pages for item in page]
    click.echo(json.dumps(items, indent=2) if as_json else _table(items, query.by.split(",")))


def _administration(config: Path) -> Administration:
    administration = open_administration(config)
    administration.require_database()
    return administration


async def _all(parts: AsyncIterator[T]) -> list[T]:
    return [part async for part in parts]


def _table(items: list[Document], keys: list[str]) -> str:
    if not items:
        return "No usage has been recorded for that."

    def cell(item: Document, key: str) -> str:
        parts = ("share", "schema", "table") if key == "table" else (key,)
        return printable(".".join(item[part] for part in parts)) if item[key] else "-"

    rows = [[*keys, *_FIGURES.values()]]
    rows += [[*(cell(i, key) for key in keys), *(f"{i[f]:,}" for f in _FIGURES)] for i in items]
    rows += [
        ["total", *[""] * (len(keys) - 1), *(f"{sum(i[f] for i in items):,}" for f in _FIGURES)]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust] * len(keys) + [str.rjust] * len(_FIGURES)
    return "\n".join(
        "  ".join(
            align(text, width) for align, text, width in zip(aligns, row, widths, strict=True)
        )
        for row in rows
    )
