"""Runs the edits of `edits/` on recipients' files, one command at a time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.edits import file_edits
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import Edit, Outcome, accept_all, carry_out
from sharing_server.admin.edits.recipient_stores import recipients_of
from sharing_server.admin.transactions import Transactions
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RECIPIENT_VERSION, RecipientSettings, recipient_name
from sharing_server.config.settings import CONFIG_VERSION, Settings
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.ledger import RECIPIENTS
from sharing_server.database.revision import EMPTY, Revision
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret


@dataclass
class FileEditor:
    """An editor of recipients' files. With `transactions`, it also writes the ledger and trail."""

    store: RecipientStore
    files: ConfigFiles
    state: ServerState
    transactions: Transactions | None = None
    actor: str = ""
    has_database: bool = False
    on_outage: Callable[[DatabaseUnavailable], None] = lambda error: None
    """The callback that reports an outage, as none may keep a file from being changed."""

    @classmethod
    def alone(cls, files: ConfigFiles, revision: Revision = EMPTY) -> Self:
        """Gives an editor that writes only files, and neither the ledger nor the trail."""
        state = ServerState.build(files.settings, files.recipients, Keyring([new_secret()]))
        store = RecipientStore(files.settings.recipients_dir)
        return cls(store, files, state.with_revision(revision))

    @classmethod
    def of_store(cls, store: RecipientStore) -> Self:
        """Gives an editor that needs no config."""
        keys = {"version": CONFIG_VERSION, "recipientsDir": store.directory.absolute()}
        return cls.alone(ConfigFiles(Settings.from_values(keys, Path.cwd())))

    def edit(self, name: str, edit: Edit[object]) -> RecipientSettings:
        """Runs an edit on a recipient's file, and gives the file as it then stands."""
        name = recipient_name(name)
        with self.store.locked():
            self._edit(name, self.store.read(name) if name in self.store.paths() else None, edit)
            return self.store.read(name)

    def remove(self, name: str) -> None:
        """Removes a recipient's file, even a broken one.

        The secrets of a broken file are taken to be those that a server last saw.
        """
        name = recipient_name(name)
        with self.store.locked():
            self.store.path(name)
            last = self.state.revision.ledger.record_of(name).settings
            file = RecipientSettings.from_stored(last or {"version": RECIPIENT_VERSION})
            with suppress(ConfigError):
                file = self.store.read(name)
            self._edit(name, file, lambda change: recipients_of(change).save(name, None))

    def _edit(self, name: str, file: RecipientSettings | None, edit: Edit[object]) -> None:
        def on_files(change: AccessChange) -> None:
            change.recipient_files = self.store
            edit(change)

        others = {key: each for key, each in self.state.recipients.files.items() if key != name}
        self.state = self.state.with_files(
            self.state.settings, others | ({name: file} if file else {})
        )
        if self.transactions and self.state.revision.ledger.get(RECIPIENTS, name):
            self._commit(file_edits.ACTOR, partial(file_edits.notice_file, name=name))
        self._commit(self.actor, on_files)

    def _commit(self, actor: str, edit: Edit[None]) -> None:
        self.state = self._outcome(actor, edit).state

    def _outcome(self, actor: str, edit: Edit[None]) -> Outcome[None]:
        transactions, written = self.transactions, []

        def noting_writes(change: AccessChange) -> None:
            edit(change)
            change.last_steps.append(lambda: written.append(change))

        if transactions and self.has_database:
            try:
                return transactions.in_database(self.state, actor, noting_writes, accept_all)
            except DatabaseUnavailable as error:
                self.on_outage(error)
                self.has_database = False
                if written:
                    return Outcome(None, [], written[0].state)
        if transactions and transactions.ledger_file.path.parent.exists():
            return transactions.in_state_dir(self.state, actor, edit, accept_all)
        change = AccessChange(self.state, self.files, actor, None)
        outcome = carry_out(change, edit, accept_all)
        change.take_last_steps()
        return outcome
