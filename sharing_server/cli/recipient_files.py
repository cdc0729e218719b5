"""What the `recipient` commands do with files, beyond the operations in `admin/`."""

from contextlib import suppress
from pathlib import Path

from sharing_server.admin.file_editor import FileEditor
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.recipients import (
    remove_recipient,
)
from sharing_server.admin.warnings import unreadable_for, warnings_of_recipient
from sharing_server.api.server import run
from sharing_server.cli.command_state import actor, files_and_state, state_if_at_hand
from sharing_server.cli.config_files import store_of
from sharing_server.cli.summaries import print_warnings, warn_of_outage
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError, SharingError


def file_editor(config: Path, files: ConfigFiles | None = None) -> FileEditor:
    """Edits recipients' files, and tells the ledger and the trail if those are at hand."""
    store = store_of(config)
    operator, has_database = state_if_at_hand(config)
    if operator is None:
        return FileEditor.alone(files) if files else FileEditor.of_store(store)
    administration = operator.administration
    return FileEditor(
        store,
        administration.files,
        operator.state,
        administration.transactions,
        actor=actor(),
        has_database=has_database,
        on_outage=warn_of_outage,
    )


def remove_file(config: Path, name: str) -> None:
    """Removes a recipient's file. Raises if the database has a recipient of that name."""
    editor = file_editor(config)
    if name not in editor.state.revision.recipients:
        editor.remove(name)
        return
    if has_file := name in editor.store.paths():
        remove_recipient(editor.store, name)
    done = "its file is removed, but " if has_file else ""
    raise ConfigError(f'{done}the database has the recipient "{name}"; remove it with --server')


def warn_of_grants(name: str, editor: FileEditor, config: Path) -> None:
    """Prints why a recipient could not read some of what it is granted."""
    recipient = known_recipient(editor.state, name)
    warnings = [*unreadable_for(recipient)]
    if recipient.properties:
        with suppress(SharingError):  # The server's secrets need not be at hand.
            warnings = run(warnings_of_recipient(files_and_state(config)[1], name))
    print_warnings(warnings)
