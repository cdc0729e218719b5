"""The command `sharing-server reads`, which reports who read what."""

import json
from pathlib import Path

import click

from sharing_server.admin.views.reads import ReadsQuery, list_reads, reads_csv
from sharing_server.cli.options import config_option, json_option, server_option
from sharing_server.cli.record_reports import RecordReport, aligned, record_options
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.summaries import printable
from sharing_server.config.document import Document

_REPORT = RecordReport("reads", ReadsQuery, list_reads, reads_csv)
_HEADERS = ["time", "recipient", "table", "door", "kind", "versions", "requests", "data bytes"]


@click.command()
@record_options
@click.option("--kind", help="Only of this one, such as snapshot, changes or poll.")
@json_option
@config_option
@server_option
def reads(
    as_csv: bool, as_json: bool, config: Path, server: AdminClient | None, **filters: str | None
) -> None:
    """Show who read what, and under which terms. The newest come first."""
    _REPORT.print(filters, config, server, _table, as_csv=as_csv, as_json=as_json)


def _table(items: list[Document], query: ReadsQuery) -> str:
    if not items:
        return "No read has been recorded for that."
    header, *lines = aligned([_HEADERS, *map(_cells, items)], numbers=2)
    below = ("".join(f"\n  {printable(line)}" for line in _terms(item)) for item in items)
    return "\n".join([header, *map(str.__add__, lines, below)])


def _cells(item: Document) -> list[str]:
    table = ".".join(item[part] for part in ("share", "schema", "table"))
    names = (item["time"], item["recipient"], table, item["door"], item["kind"], item["versions"])
    return [*map(printable, names), f"{item['requests']:,}", f"{item['dataBytes']:,}"]


def _terms(item: Document) -> list[str]:
    keys = ("columns", "maskColumns", "rowFilter", "properties", "partitionFilter", "window")
    return [f"{key}: {json.dumps(item[key], ensure_ascii=False)}" for key in keys if item[key]]
