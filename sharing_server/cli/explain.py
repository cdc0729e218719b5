"""The command `sharing-server explain`, which shows what a recipient gets of a table."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from sharing_server.admin import explain as explaining
from sharing_server.admin.explain import MOST_ROWS, ColumnFate, Counts, Explanation
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.plain_values import json_text
from sharing_server.admin.readers import in_words
from sharing_server.admin.shown_rows import note_sample
from sharing_server.api.server import run
from sharing_server.cli.command_state import actor, files_and_state
from sharing_server.cli.options import config_option, json_option
from sharing_server.cli.summaries import printable
from sharing_server.database.connection import Database, DatabaseUnavailable
from sharing_server.errors import Forbidden, PolicyDoesNotFit


@click.command()
@click.argument("table")
@click.option("--as", "name", metavar="RECIPIENT", required=True, help="Whose part to show.")
@click.option("--claims", default="", metavar="JSON", help="Those of a federated ISSUER:SUBJECT.")
@click.option(
    "--rows", type=click.IntRange(0, MOST_ROWS), default=5, show_default=True, help="Rows to show."
)
@config_option
@json_option
def explain(table: str, name: str, claims: str, rows: int, config: Path, as_json: bool) -> None:
    """Show what one recipient gets of SHARE.SCHEMA.TABLE, and why."""
    files, state = files_and_state(config)
    for fault in files.faults.values():
        click.echo(f"warning: {fault}", err=True)
    try:
        found = run(explaining.explain(state, known_recipient(state, name, claims), table, rows))
    except PolicyDoesNotFit as error:
        raise Forbidden(f"{name} gets nothing of {table}: {error.detail}") from None
    try:
        with closing(Database(files.settings)) as database:
            run(note_sample(database, actor(), found))
    except DatabaseUnavailable as error:
        click.echo(f"warning: no rows, as the trail cannot record them: {error.detail}", err=True)
        found = replace(found, sample=[])
    for line in [json_text(found)] if as_json else map(printable, _lines(found)):
        click.echo(line)


def _lines(found: Explanation) -> list[str]:
    width = max(len(column.name) for column in found.columns)
    types = max(len(column.type) for column in found.columns)
    conditions = [
        *(
            f"partitionFilter: {column} in {json.dumps(values, ensure_ascii=False)}"
            for column, values in found.partition_filter.items()
        ),
        *([f"rowFilter: {' '.join(found.row_filter.splitlines())}"] if found.row_filter else []),
        *([f"window: {found.window}"] if found.window else []),
    ]
    history = "not shared"
    if found.earliest_version is not None:
        moving = f" (historyWindow: {found.history_window})" if found.history_window else ""
        history = f"from version {found.earliest_version} on{moving}"
    files = "plain copies" if found.gets_copies else "the table's own files"
    return [
        f"{found.table} at version {found.version}, as {found.recipient} gets it",
        "",
        "Columns",
        *(f"  {c.name:<{width}}  {c.type:<{types}}  {_fate(c)}" for c in found.columns),
        "Rows",
        *(f"  {condition}" for condition in conditions or ["all"]),
        "Size",
        f"  {_size(found.counts)}, in {files}",
        f"  The whole table has {_size(found.table_counts)}",
        "History",
        f"  {history}",
        "Clients",
        f"  {in_words(found.clients)}",
        *(["Sample", *(f"  {row.decode()}" for row in found.sample)] if found.sample else []),
    ]


def _fate(column: ColumnFate) -> str:
    if column.hidden_by == "columnsSince":
        return f"hidden: until version {column.since}"
    if column.hidden_by:
        return "hidden: " + (
            "not under columns" if column.hidden_by == "columns" else "hideColumns"
        )
    words = [f"masked: {column.mask}" if column.mask else "shown"]
    if column.shown_as:
        words.append(f"as {column.shown_as}")
    if column.since is not None:
        words.append(f"from version {column.since} on")
    return ", ".join(words)


def _size(counts: Counts | None) -> str:
    if counts is None:
        return "not known until `sharing-server rewrite` has run"
    rows = "an unrecorded number of" if counts.rows is None else f"{counts.rows:,}"
    noun = "file" if counts.files == 1 else "files"
    return f"{rows} rows, {counts.files:,} {noun}, {counts.bytes:,} bytes"
