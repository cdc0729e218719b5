"""`sharing-server database`, `export` and `import`"""

from pathlib import Path

import click

from sharing_server.admin.transfer import Import, Transfer, export_to
from sharing_server.api.server import run
from sharing_server.cli.operator import actor, open_administration
from sharing_server.cli.options import FILE, FOLDER, config_option, local_path
from sharing_server.config.files import ConfigFiles
from sharing_server.database import backup as backups
from sharing_server.database.connection import Database


@click.group()
def database() -> None:
    """Look after the admin database."""


@database.command()
@click.argument("file", type=FILE)
@config_option
def backup(file: Path, config: Path) -> None:
    """Copy the SQLite database to a new FILE. Servers may go on running."""
    backups.back_up(_database(config), file)
    click.echo(f"Wrote {file}.")


@database.command()
@click.argument("file", type=FILE)
@config_option
def restore(file: Path, config: Path) -> None:
    """Replace the SQLite database by a backup. That also undoes the revocations since."""
    backups.restore(_database(config), file)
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
    moved = export_to(administration.state, administration.sources, folder)
    click.echo(f"Wrote {_in_words(moved)} to {folder}.")


@click.command("import")
@click.argument("source")
@click.option("--replace", is_flag=True, help="Overwrite those of the same names in the database.")
@config_option
def import_(source: str, replace: bool, config: Path) -> None:
    """Store the shares and recipients of a config, or of an exported folder, in the database."""
    found, administration = Import(Path(local_path(source))), open_administration(config)
    moved = run(administration.apply(actor(), lambda c: found.store(c, replace=replace), None))
    click.echo(f"Imported {_in_words(moved)}.")
    for clash in administration.sources.clashes():
        click.echo(f"warning: {clash}", err=True)


def _database(config: Path) -> Database:
    return Database(ConfigFiles.open_for_database(config).settings)


def _in_words(moved: Transfer) -> str:
    counts = {"share": len(moved.shares), "recipient": len(moved.recipients)}
    return " and ".join(f"{count:,} {kind}{'s' * (count != 1)}" for kind, count in counts.items())
