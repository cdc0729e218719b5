"""Moves shares and recipients between the database and YAML files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sharing_server.access.known_recipients import KnownRecipients, ending_by, replaced_at
from sharing_server.admin.definitions import Definitions
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.namesakes import is_same_recipient
from sharing_server.admin.edits.push import require_importable
from sharing_server.admin.edits.recipient_stores import save_in_database
from sharing_server.admin.edits.recipients import delete_recipient
from sharing_server.admin.edits.shares import delete_share, store_share
from sharing_server.admin.share_lists import existing_shares
from sharing_server.admin.views.recipients import shown_keys
from sharing_server.admin.views.shares import ShareViews
from sharing_server.atomic_files import write_atomically
from sharing_server.config.document import Section, read_document
from sharing_server.config.push import PUSH_KEYS
from sharing_server.config.recipients import (
    RecipientSettings,
    TokenSettings,
    recipient_files,
    recipient_name,
    token_id,
)
from sharing_server.config.settings import CONFIG_VERSION, Settings
from sharing_server.config.shares import ShareSettings
from sharing_server.config.values import LocalPath, format_version, require_distinct
from sharing_server.config.yaml_text import yaml_text
from sharing_server.database.ledger import ENDED_SECRETS, UNLISTED
from sharing_server.database.ledger_file import LedgerFile
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_CONFIG = "config.yaml"
_RECIPIENTS = "recipients"
_LEDGER = ".sharing-server/ledger.json"  # Where a server of the exported config has its own.


class _Importable(Section):
    """The keys of a config that the database can take over."""

    version: Annotated[int, format_version(CONFIG_VERSION)]
    shares: tuple[ShareSettings, ...] = ()
    recipients_dir: LocalPath = Field(Path(_RECIPIENTS), validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _ignore_the_servers_keys(cls, data: Any) -> Any:
        others = {
            f.alias for name, f in Settings.model_fields.items() if name not in cls.model_fields
        }
        return (
            {k: v for k, v in data.items() if k not in others} if isinstance(data, dict) else data
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((share.name for share in self.shares), "shares")
        return self


@dataclass(frozen=True)
class Transfer:
    """The names of what was moved."""

    shares: list[str]
    recipients: list[str]
    overwritten: list[str] = field(default_factory=list)
    """The objects that the database had in another form, in words."""
    notes: list[str] = field(default_factory=list)


def export_to(state: ServerState, sources: Definitions, target: Path) -> Transfer:
    """Writes a config and recipients' files, with the hashes of their secrets.

    A file's recipient is among them if the database has issued it a secret.
    """
    if target.exists() and any(target.iterdir()):
        raise ConfigError(f"{target} is not empty; export to a new folder")
    views, revision = ShareViews(state, sources), state.revision
    shares = [views.share(name).settings for name in sorted(revision.shares)]
    names = sorted({*revision.recipients, *(n for n in revision.secrets if n in state.recipients)})
    for name in names:
        recipient = state.recipients[name]
        values = recipient.as_values() if recipient.tokens else recipient.as_values("tokens")
        text = yaml_text(values | shown_keys(state, name, recipient))
        write_atomically(target / _RECIPIENTS / f"{name}.yaml", text)
    write_atomically(target / _CONFIG, yaml_text({"version": CONFIG_VERSION, "shares": shares}))
    if ended := [e for e in revision.ledger.entries() if e.section in (UNLISTED, ENDED_SECRETS)]:
        LedgerFile(target / _LEDGER).add(ended)
    return Transfer([share["name"] for share in shares], names)


class Import:
    """The shares of a config, and the recipients in its recipientsDir."""

    def __init__(self, source: Path) -> None:
        """Reads `source`, which is a config or a folder that was exported."""
        self._path = source / _CONFIG if source.is_dir() else source
        config = read_document(self._path, _Importable)
        self._shares, self._recipients_dir = config.shares, config.recipients_dir
        self._recipients: dict[str, RecipientSettings] = {}
        for path in recipient_files(config.recipients_dir):
            if (name := recipient_name(path.stem)) in self._recipients:
                raise ConfigError(f"{path}: another file names the same recipient; remove one")
            self._recipients[name] = read_document(path, RecipientSettings)

    def store(self, change: AccessChange, *, prune: bool = False) -> Transfer:
        """Stores the shares and recipients. With `prune`, it deletes the database's others.

        Whoever runs this can read the config, so `allowedLocations` does not apply.
        """
        before = change.revision
        change.scope.way = "import"
        if not (before.shares or before.recipients):
            entries = LedgerFile(self._path.parent / _LEDGER).read()[1]
            change.record(*(e for e in entries if e.section in (UNLISTED, ENDED_SECRETS)))
        if prune:
            self._prune(change)
        for share in self._shares:
            whole = share.model_copy(update={"schemas": share.schemas})
            store_share(change, whole, lambda text, _: Location.parse(text).resolved())
        notes = [note for name in self._recipients for note in self._store_recipient(change, name)]
        self._require_own_secrets(change)
        owners = (
            ("recipient", before.recipients, key)
            if kind in ("recipient", "secrets")
            else ("share", before.shares, key.partition("/")[0])
            for kind, key in change.rows
        )
        overwritten = {f'the {kind} "{name}"' for kind, known, name in owners if name in known}
        shares = [share.name for share in self._shares]
        return Transfer(shares, [*self._recipients], sorted(overwritten), notes)

    def _prune(self, change: AccessChange) -> None:
        stored, kept = change.revision, {share.name.lower() for share in self._shares}
        if stored.recipients and not self._recipients_dir.is_dir():
            raise ConfigError(
                f"there is no folder {self._recipients_dir}, so --prune would remove every "
                "recipient. If that is meant, make an empty one"
            )
        for name in sorted({*stored.recipients} - self._recipients.keys()):
            delete_recipient(change, name)
        for name in sorted({*stored.shares} - kept):
            delete_share(change, name)

    def _store_recipient(self, change: AccessChange, name: str) -> list[str]:
        """Stores one recipient, and gives what the operator should know of it."""
        file, stored = self._recipients[name], change.revision.recipients.get(name)
        try:
            existing_shares(change.files.settings, change.revision, file.shares)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
        require_importable(change.before, name, file)
        notes = [
            f"{name}: the secret {token_id(token.sha256)} has been ended, and stays so."
            for token in file.tokens
            if replaced_at(token, change.ledger.end_of_secret(token.sha256)).expires
            != token.expires
        ]
        if stored:
            settings = _with_stored_secrets(change, file, stored.settings)
            is_same = is_same_recipient(change, stored.settings, settings, was_gone=False)
            if is_same and file.model_fields_set.isdisjoint(PUSH_KEYS):
                settings = settings.with_push_of(stored.settings)
        elif file.stable_id or name in change.state.recipients.files:
            # With the secrets that the database has issued to it as a file.
            settings = KnownRecipients({name: file}, change.revision)[name]
        else:
            settings = file
        own = {token.sha256 for token in file.tokens}
        if stored and "tokens" in file.model_fields_set:
            for token in settings.tokens:
                if token.sha256 not in own and token.is_live():
                    id = token_id(token.sha256)
                    notes.append(
                        f"{name} keeps the secret {id}, which its file lacks. Rotating ends it."
                    )
        save_in_database(change, name, settings)
        return notes

    def _require_own_secrets(self, change: AccessChange) -> None:
        """Refuses a secret that two recipients have, as it would stand for neither."""
        for name in self._recipients:
            for token in filter(TokenSettings.is_live, change.state.recipients[name].tokens):
                if others := {*change.state.authenticator.owners_of(token.sha256)} - {name}:
                    raise ConfigError(f"{name} has a secret of {min(others)}'s; give it its own")


def _with_stored_secrets(
    change: AccessChange, file: RecipientSettings, stored: RecipientSettings
) -> RecipientSettings:
    """Gives a file's settings with the database's secrets, unless the file's are newer.

    A folder may be older than the database. Only a secret that is new shows that it is not.
    """
    known = {token.sha256: token for token in stored.tokens}
    is_ended = change.state.recipients.is_ended
    has_known = any(token.sha256 in known for token in file.tokens)
    has_new = any(token.sha256 not in known and not is_ended(token.sha256) for token in file.tokens)
    if has_new and not _is_older(file, stored):
        return file if file.id else file.model_copy(update={"id": stored.id})
    if file.stable_id not in ("", stored.stable_id) and stored.stable_id and not has_known:
        return file  # A namesake.
    written = {token.sha256: token for token in file.tokens}
    newest = max((token.created for token in file.tokens if token.created), default=None)
    tokens = tuple(
        ending_by(token, written[token.sha256].expires) if token.sha256 in written else token
        for token in stored.tokens
        if token.sha256 in written or not (newest and token.created) or token.created >= newest
    )
    kept = {key: getattr(stored, key) for key in {"id", "tokens"} & stored.model_fields_set}
    values = file.as_values("id", "tokens")
    return RecipientSettings.from_stored(values).model_copy(
        update=kept | ({"tokens": tokens} if stored.tokens else {})
    )


def _is_older(file: RecipientSettings, stored: RecipientSettings) -> bool:
    newest = [
        max((token.created for token in each.tokens if token.created), default=None)
        for each in (file, stored)
    ]
    return (
        bool(newest[0] and newest[1] and newest[0] < newest[1])
        and file.stable_id == stored.stable_id
    )
