"""The command `sharing-server purge`, which removes what is kept of a table's past."""

import sys
from pathlib import Path

import click

from sharing_server.admin import purge as purging
from sharing_server.admin.plain_values import json_text
from sharing_server.admin.receipt import ProvedPurge, Receipt, purge_and_prove
from sharing_server.api.server import run
from sharing_server.cli.command_state import files_and_state
from sharing_server.cli.options import config_option, json_option
from sharing_server.database.job_database import job_database
from sharing_server.database.job_records import JobRecords
from sharing_server.jobs.job import JobContext

_BEHIND = "A stream of it that has not read its last refresh must start anew."


@click.command(context_settings={"allow_extra_args": True})
@click.argument("table")
@click.option(
    "--prove",
    "condition",
    metavar="CONDITION",
    help="Search all files for rows that meet it, and exit 1 if any may hold one.",
)
@click.option(
    "--redeliver",
    is_flag=True,
    help="With --prove, have each destination that may hold such a row written afresh.",
)
@click.option(
    "--dry-run", is_flag=True, help="Only say which streams a vacuum and a purge would break."
)
@config_option
@json_option
def purge(
    table: str, condition: str | None, redeliver: bool, dry_run: bool, config: Path, as_json: bool
) -> None:
    """Remove the copies and index entries that TABLE's latest version does not need.

    TABLE is SHARE.SCHEMA.TABLE, or the location of a table that is no longer shared.
    """
    if click.get_current_context().args:  # Click would quote them, and one may be personal.
        raise click.UsageError("There are too many arguments. Put a condition in quotes.")
    if redeliver and condition is None:
        raise click.UsageError("--redeliver goes only with --prove.")
    if dry_run and condition is not None:
        raise click.UsageError("--prove purges, so it does not go with --dry-run.")
    state = files_and_state(config, with_keys=condition is not None)[1]
    context = JobContext(lambda: state, JobRecords(job_database(state.settings)))
    if condition is not None:
        done: purging.Purge = run(purge_and_prove(context, table, condition, redelivers=redeliver))
    else:
        done = run((purging.foresee_purge if dry_run else purging.purge)(context, table))
    receipt = done.receipt if isinstance(done, ProvedPurge) else None
    if as_json:
        click.echo(json_text(done))
    elif dry_run:
        _print_warnings(done)
        for view in done.views:
            click.echo(f"A purge would remove the earlier versions of the view {view}. {_BEHIND}")
        click.echo("Nothing was removed.")
    else:
        _print_warnings(done)
        _print_purge(done)
        if receipt:
            _print_receipt(receipt)
    if receipt and not receipt.is_clean:
        sys.exit(1)


def _print_warnings(done: purging.Purge) -> None:
    for warning in done.warnings:
        click.echo(f"warning: {warning}", err=True)
    for each in done.streams_that_a_vacuum_breaks:
        click.echo(
            f"warning: A vacuum now would break the stream of {each.recipient} on {each.table}. It "
            f"is at version {each.version}, and must first reach {each.needs_version}.",
            err=True,
        )


def _print_purge(done: purging.Purge) -> None:
    removed = ", ".join(f"{count:,} {kind}" for kind, count in done.removed.items())
    click.echo(f"{done.table}: removed {removed} ({done.removed_bytes:,} bytes).")
    if done.version is not None:
        click.echo(f"Kept {done.kept_copies:,} copies, which version {done.version} needs.")
    for view in done.views:
        click.echo(f"Refreshed the view {view}, and removed its earlier versions. {_BEHIND}")
    click.echo("Out of this command's reach:")
    for line in done.out_of_reach:
        click.echo(f"  - {line}")


def _print_receipt(receipt: Receipt) -> None:
    counts = ", ".join(f"{place} {count:,}" for place, count in receipt.searched_files.items())
    click.echo(f"Searched {sum(receipt.searched_files.values()):,} files ({counts}).")
    for each in receipt.findings:
        click.echo(f"  {each.file} {each.reason}.")
    for folder in receipt.redelivering:
        click.echo(f"{folder} is being delivered afresh. Prove again once that is done.")
    if receipt.is_clean:
        click.echo(f"Clean at {receipt.time}: no file holds a matching row.")
    else:
        click.echo(f"Not clean: {len(receipt.findings):,} files hold a matching row, or may.")
