"""The command `sharing-server purge`, which removes what is kept of a table's past."""

from pathlib import Path

import click

from sharing_server.admin import purge as purging
from sharing_server.admin.plain_values import json_text
from sharing_server.api.server import run
from sharing_server.cli.command_state import files_and_state
from sharing_server.cli.options import config_option, json_option


@click.command()
@click.argument("table")
@config_option
@json_option
def purge(table: str, config: Path, as_json: bool) -> None:
    """Remove the copies and index entries that TABLE's latest version does not need.

    TABLE is SHARE.SCHEMA.TABLE, or the location of a table that is no longer shared.
    """
    done = run(purging.purge(files_and_state(config)[1], table))
    if as_json:
        click.echo(json_text(done))
        return
    for warning in done.warnings:
        click.echo(f"warning: {warning}", err=True)
    removed = ", ".join(f"{count:,} {kind}" for kind, count in done.removed.items())
    click.echo(f"{done.table}: removed {removed} ({done.removed_bytes:,} bytes).")
    if done.version is not None:
        click.echo(f"Kept {done.kept_copies:,} copies, which version {done.version} needs.")
    for view in done.views:
        click.echo(f"Refreshed the view {view}, and removed its earlier versions.")
    click.echo("Out of this command's reach:")
    for line in done.out_of_reach:
        click.echo(f"  - {line}")
