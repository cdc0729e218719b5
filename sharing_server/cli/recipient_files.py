"""What the `recipient` commands do with files, beyond the operations in `admin/`."""

from contextlib import suppress
from pathlib import Path

import click

from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.access.recipient import Recipient
from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin import invitations
from sharing_server.admin.grant_check import warnings_from_settings, warnings_from_tables
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.recipients import (
    remove_recipient,
)
from sharing_server.api.server import run
from sharing_server.cli.operator import (
    actor,
    administration_if_at_hand,
    operator_state,
)
from sharing_server.config.document import read_document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import (
    RecipientSettings,
    RecipientsFolder,
)
from sharing_server.config.settings import Settings
from sharing_server.database.revision import Revision
from sharing_server.errors import ConfigError, SharingError


def open_files(config: Path) -> ConfigFiles:
    return ConfigFiles.open(config, with_secrets=False)


def store_of(config: Path) -> RecipientStore:
    """Reads no more of the config than it must, so that a mistake there delays no removal."""
    try:
        return RecipientStore(read_document(config, RecipientsFolder).recipients_dir)
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo remove a recipient meanwhile, delete its file.") from None


def remove_file(config: Path, name: str) -> None:
    store = store_of(config)
    if has_file := name in store.paths():
        remove_recipient(store, name)
    administration = administration_if_at_hand(config)
    if administration and name in administration.state.revision.recipients:
        done = "its file is removed, but " * has_file
        raise ConfigError(f'{done}the database has the recipient "{name}"; remove it with --server')
    if not has_file:
        store.path(name)  # Says that there is none.
    if administration:
        run(administration.apply(actor(), lambda c: invitations.forget_file_recipient(c, name)))


def with_issued_secrets(files: ConfigFiles, revision: Revision) -> dict[str, RecipientSettings]:
    known = KnownRecipients(files.recipients, revision)
    return {name: known[name] for name in known.files}


def warn_of_grants(name: str, saved: RecipientSettings, settings: Settings, config: Path) -> None:
    properties = {key: [*filter(None, values)] for key, values in saved.properties.items()}
    warnings = warnings_from_settings(settings, Recipient(name, {}, properties), saved.shares)
    with suppress(SharingError):  # The server's secrets need not be at hand.
        state = operator_state(config)[1] if properties else None
        if state:
            warnings += run(warnings_from_tables(state, known_recipient(state, name)))
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)
