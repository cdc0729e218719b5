"""The commands `sharing-server database`, `export` and `import`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import Outcome, accept_all, refusing_to_widen
from sharing_server.admin.restore import restore as restore_backup
from sharing_server.admin.transfer import Import, Transfer, export_to
from sharing_server.admin.warnings import warnings_of_all
from sharing_server.api.server import run
from sharing_server.cli.command_state import actor, open_administration
from sharing_server.cli.diff import print_consequences
from sharing_server.cli.options import FILE, FOLDER, config_option, require_local_path
from sharing_server.cli.summaries import print_warnings
from sharing_server.config.files import ConfigFiles
from sharing_server.database import backup as backups
from sharing_server.database.connection import Database
from sharing_server.errors import Conflict

_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Store nothing, and say who would gain and lose what."
)
_widen_option = click.option(
    "--widen", is_flag=True, help="Store it even if it lifts a restriction that it does not name."
)
_REMEDY = "If that is meant, add --widen."


@click.group()
def database() -> None:
    """Look after the admin database."""


@database.command()
@click.argument("file", type=FILE)
@config_option
def backup(file: Path, config: Path) -> None:
    """Copy the database to a new FILE. Servers may go on running."""
    backups.back_up(_database(config), file)
    click.echo(f"Wrote {file}.")


@database.command()
@click.argument("file", type=FILE)
@_dry_run_option
@_widen_option
@config_option
def restore(file: Path, dry_run: bool, widen: bool, config: Path) -> None:
    """Bring shares and recipients back to a backup's. What was ended since stays ended."""
    with backups.opened_backup(file) as source:
        if dry_run and backups.is_damaged(_database(config)):
            click.echo(
                "The database is damaged. A restore sets it aside, and stores all of this one."
            )
            return
        if damaged := backups.set_aside_if_damaged(_database(config)):
            click.echo(
                f"warning: the database cannot be read, and is now {damaged}. What was ended "
                "after the backup is lost, so end it again. Restart the servers.",
                err=True,
            )
        review = accept_all if widen or dry_run else refusing_to_widen(_REMEDY)
        administration = open_administration(config)
        outcome = administration.transactions.in_database(
            administration.state,
            actor(),
            lambda change: restore_backup(change, source, file),
            review,
            is_dry=dry_run,
        )
    _report(outcome, outcome.result)
    if dry_run:
        _end_dry_run("--widen" if outcome.needs_widen and not widen else "")
    else:
        click.echo(f"Restored {file}. Running servers follow within two seconds.")


@database.command()
@config_option
def upgrade(config: Path) -> None:
    """Make the database, or bring it to this release's format. A server does so when it starts."""
    with (found := _database(config)).reading():
        click.echo(f"The database has format {found.format_version}.")


@click.command()
@click.argument("folder", type=FOLDER)
@config_option
def export(folder: Path, config: Path) -> None:
    """Write the database's shares and recipients to a new FOLDER, as YAML."""
    administration = open_administration(config)
    administration.require_database()
    moved = export_to(administration.state, administration.definitions, folder)
    click.echo(f"Wrote {_in_words(moved)} to {folder}.")


@click.command("import")
@click.argument("source")
@click.option("--replace", is_flag=True, help="Overwrite those of the same names in the database.")
@click.option("--prune", is_flag=True, help="Also delete what only the database has.")
@_dry_run_option
@_widen_option
@config_option
def import_(
    source: str, replace: bool, prune: bool, dry_run: bool, widen: bool, config: Path
) -> None:
    """Store the shares and recipients of a config, or of an exported folder, in the database.

    --prune and --widen include --replace.
    """
    found, administration = Import(Path(require_local_path(source))), open_administration(config)
    replace, overwritten = replace or prune or widen, []

    def edit(change: AccessChange) -> Transfer:
        moved = found.store(change, prune=prune)
        overwritten.extend(moved.overwritten)
        return moved

    def review(consequences: Sequence[Consequence]) -> None:
        if not widen:
            refusing_to_widen(_REMEDY)(consequences)
        if overwritten and not replace:
            raise Conflict(
                f"{overwritten[0]} from {source} differs from the one in the database. "
                "Nothing was imported; --replace overwrites it, and --dry-run shows what that does"
            )

    if dry_run and not administration.database.is_in_use:  # A dry run leaves no database.
        outcome = administration.dry_run(edit)
    else:
        review_of_run = accept_all if dry_run else review
        outcome = run(
            administration.change(actor(), edit, review_of_run, is_dry=dry_run, seconds=None)
        )
    _report(outcome, [*outcome.result.notes, *warnings_of_all(outcome.state)])
    if dry_run:
        needed = "--replace" if overwritten and not replace else ""
        _end_dry_run("--widen" if outcome.needs_widen and not widen else needed)
        return
    click.echo(f"Imported {_in_words(outcome.result)}.")
    for clash in administration.definitions.clashes():
        click.echo(f"warning: {clash}", err=True)


def _report(outcome: Outcome[Any], warnings: Sequence[str]) -> None:
    print_consequences(outcome.consequences)
    print_warnings(warnings)


def _end_dry_run(needed_flag: str) -> None:
    remedy = f" Storing it takes {needed_flag}." if needed_flag else ""
    click.echo(f"Nothing was stored.{remedy}")
    if needed_flag == "--widen":
        raise SystemExit(1)


def _database(config: Path) -> Database:
    return Database(ConfigFiles.open_for_database(config).settings)


def _in_words(moved: Transfer) -> str:
    counts = {"share": len(moved.shares), "recipient": len(moved.recipients)}
    return " and ".join(
        f"{count:,} {kind}{'' if count == 1 else 's'}" for kind, count in counts.items()
    )
