"""The command `sharing-server usage`, which reports what recipients have used."""

from pathlib import Path

import click

from sharing_server.admin.views.records import UsageQuery, list_usage, usage_csv
from sharing_server.cli.options import config_option, json_option, server_option
from sharing_server.cli.record_reports import RecordReport, aligned, record_options
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.summaries import printable
from sharing_server.config.document import Document

_REPORT = RecordReport("usage", UsageQuery, list_usage, usage_csv)
_FIGURES = {
    "requests": "requests",
    "errors": "errors",
    "files": "files",
    "bytes": "bytes handed out",
    "downloadedBytes": "bytes downloaded",
    "dataBytes": "data bytes",
}


@click.command()
@record_options
@click.option(
    "--by", metavar="KEYS", help="Sum over the others. [default: day,recipient,table,door]"
)
@json_option
@config_option
@server_option
def usage(
    as_csv: bool, as_json: bool, config: Path, server: AdminClient | None, **filters: str | None
) -> None:
    """Show what recipients have used. The data bytes are the figure to bill on."""
    _REPORT.print(filters, config, server, _table, as_csv=as_csv, as_json=as_json)


def _table(items: list[Document], query: UsageQuery) -> str:
    if not items:
        hint = f" Is {printable(query.recipient)} a recipient's name?" if query.recipient else ""
        return f"No usage has been recorded for that.{hint}"

    def cell(item: Document, key: str) -> str:
        parts = ("share", "schema", "table") if key == "table" else (key,)
        return printable(".".join(item[part] for part in parts)) if item[key] else "-"

    keys = query.by.split(",")
    rows = [[*keys, *_FIGURES.values()]]
    rows += [[*(cell(i, key) for key in keys), *(f"{i[f]:,}" for f in _FIGURES)] for i in items]
    rows += [
        ["total", *[""] * (len(keys) - 1), *(f"{sum(i[f] for i in items):,}" for f in _FIGURES)]
    ]
    return "\n".join(aligned(rows, numbers=len(_FIGURES)))
