"""The commands `sharing-server recipient list` and `show`.

They import little, so that they start at once.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.cli.config_files import open_files, store_of
from sharing_server.cli.options import config_option, json_option, server_option
from sharing_server.cli.summaries import (
    print_list,
    print_summary,
    summary_of,
    summary_of_reply,
    warn_of_outage,
)
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RecipientSettings
from sharing_server.database.ledger import void_grants
from sharing_server.database.ledger_file import LEDGER_NAME, LedgerFile
from sharing_server.database.revision import EMPTY, Revision
from sharing_server.errors import ConfigError, SharingError

if TYPE_CHECKING:
    from sharing_server.cli.remote import AdminClient


@click.command()
@click.argument("name")
@config_option
@json_option
@server_option
def show(name: str, config: Path, as_json: bool, server: "AdminClient | None") -> None:
    """Show a recipient's grants, and when its secrets expire."""
    if server:
        print_summary(summary_of_reply(server.call("GET", "recipients", name)), as_json)
        return
    revision = _revision_if_at_hand(config)
    if name.lower() in revision.recipients:
        raise ConfigError(f'the database has the recipient "{name}"; use --server for it')
    shown = store_of(config).read(name)
    with suppress(ConfigError):  # A mistake in the config keeps no file from being shown.
        shown = _as_in_force(open_files(config), revision).get(name.lower(), shown)
    print_summary(summary_of(name, shown), as_json)


@click.command("list")
@config_option
@json_option
@server_option
def list_(config: Path, as_json: bool, server: "AdminClient | None") -> None:
    """List the recipients."""
    if server:
        print_list([*map(summary_of_reply, server.items("recipients"))], as_json)
        return
    files = open_files(config)
    revision = _revision_if_at_hand(config)
    print_list([summary_of(*each) for each in _as_in_force(files, revision).items()], as_json)
    if count := len(revision.recipients):
        click.echo(f"The database has {count:,} more; list those with --server.", err=True)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))


def _as_in_force(files: ConfigFiles, revision: Revision) -> dict[str, RecipientSettings]:
    """Gives the files' recipients with their issued secrets, and without their void grants."""
    known = KnownRecipients(files.recipients, revision)

    def as_in_force(name: str) -> RecipientSettings:
        held = (s for s in known[name].shares if not revision.ledger.get(void_grants(s), name))
        return known[name].model_copy(update={"shares": tuple(held)})

    return {name: as_in_force(name) for name in known.files}


def _revision_if_at_hand(config: Path) -> Revision:
    """Reads the ledger and any database. Neither an outage nor a broken config stops it."""
    revision = EMPTY
    try:
        settings = ConfigFiles.open_for_database(config, strict=False).settings
        revision = EMPTY.with_local_entries(*LedgerFile(settings.state_dir / LEDGER_NAME).read())
        if settings.needs_database or settings.default_database_file.exists():
            # SQLAlchemy is slow to import.
            from sharing_server.database.connection import Database
            from sharing_server.database.objects import latest_revision

            with Database(settings).reading() as connection:
                revision = latest_revision(connection, revision)
    except SharingError as error:
        warn_of_outage(error)
    return revision
