"""The two places that an edit of a recipient can go to: the database, or the recipient's file."""

from functools import partial
from typing import Protocol

from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.edits.change import AccessChange, verb_for
from sharing_server.config.recipients import RecipientSettings
from sharing_server.errors import ConfigError, NotFound


class Recipients(Protocol):
    """A store of recipients as they are written down. Names are in lower case."""

    def find(self, name: str) -> RecipientSettings | None:
        """Gives a recipient, or None. Raises if the other store has that name."""

    def existing(self, name: str) -> RecipientSettings: ...

    def save(self, name: str, settings: RecipientSettings | None, verb: str = "") -> None:
        """Stores a recipient, or deletes it if `settings` is None."""


def recipients_of(change: AccessChange) -> Recipients:
    """Gives the store that a change's edits of recipients go to."""
    files = change.recipient_files
    return _InFiles(change, files) if files else _InDatabase(change)


def save_in_database(change: AccessChange, name: str, settings: RecipientSettings | None) -> None:
    """Stores a recipient as it is, with its id and secrets, also in place of a file's."""
    _InDatabase(change).save(name, settings)


class _InDatabase:
    def __init__(self, change: AccessChange) -> None:
        self._change = change

    def find(self, name: str) -> RecipientSettings | None:
        self._change.definitions.require_editable_recipient(name)
        stored = self._change.revision.recipients.get(name)
        return stored.settings if stored else None

    def existing(self, name: str) -> RecipientSettings:
        if (found := self.find(name)) is None:
            raise NotFound(f'There is no recipient "{name}".')
        return found

    def save(self, name: str, settings: RecipientSettings | None, verb: str = "") -> None:
        change = self._change
        if settings is None:
            change.definitions.require_no_namesake("recipient", name)
        stored = change.revision.recipients.get(name)
        before = stored.settings.as_values() if stored else None
        change.store("recipient", (name,), before, settings.as_values() if settings else None, verb)
        if issued := change.revision.secrets.get(name):  # To a file's recipient of that name.
            change.store("secrets", (name,), issued.as_values(), None)


class _InFiles:
    def __init__(self, change: AccessChange, store: RecipientStore) -> None:
        self._change, self._store = change, store

    def find(self, name: str) -> RecipientSettings | None:
        if name in self._change.revision.recipients:
            raise ConfigError(f'the database has the recipient "{name}"; use --server for it')
        return self._change.state.recipients.files.get(name)

    def existing(self, name: str) -> RecipientSettings:
        return self.find(name) or self._store.read(name)  # That says why there is none.

    def save(self, name: str, settings: RecipientSettings | None, verb: str = "") -> None:
        change = self._change
        earlier = change.state.recipients.files.get(name)
        before, after = (each.as_values() if each else None for each in (earlier, settings))
        if before != after:
            change.take_file(name, settings)
            change.scope.recipients.add(name)
            change.note(f"recipient.{verb or verb_for(before, after)}", name, before, after)
            change.last_steps.append(partial(self._store.save, name, before, after))
