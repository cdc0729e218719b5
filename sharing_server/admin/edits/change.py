"""A draft of the next state, with all that must be stored for it."""

from collections.abc import Callable
from datetime import UTC, datetime

import orjson
from sqlalchemy import Connection

from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.consequences.scope import Scope
from sharing_server.admin.definitions import Definitions
from sharing_server.config.document import Document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.push import PUSH_KEYS, without_secrets
from sharing_server.config.recipients import RecipientSettings, token_id, utc_text
from sharing_server.database.ledger import Ledger, LedgerEntry
from sharing_server.database.revision import ObjectKind, Row
from sharing_server.database.trail import TrailEntry
from sharing_server.state import ServerState


class AccessChange:
    """The draft of one transaction. Each step sees the steps before it."""

    def __init__(
        self, state: ServerState, files: ConfigFiles, actor: str, connection: Connection | None
    ) -> None:
        """Begins a draft. Without a connection, only files and ledger entries can be stored."""
        self.actor, self.files, self.revision = actor, files, state.revision
        self.before, self.scope = state, Scope()
        self.recipient_files: RecipientStore | None = None
        """The files that edits of recipients go to, or None for the database."""
        self.is_watched = False
        """Whether it is an edit of files that this process saw as it was made."""
        self.rows: dict[tuple[ObjectKind, str], Row] = {}
        self.entries: dict[tuple[str, str], LedgerEntry] = {}
        self.trail: list[TrailEntry] = []
        self.last_steps: list[Callable[[], None]] = []
        """The steps that no transaction can undo, such as writing a file. They come last."""
        self._state, self._connection = state, connection

    @property
    def state(self) -> ServerState:
        self._state = self._state.with_revision(self.revision)
        return self._state

    @property
    def ledger(self) -> Ledger:
        return self.revision.ledger

    @property
    def definitions(self) -> Definitions:
        return Definitions(self.files, self.revision)

    @property
    def has_connection(self) -> bool:
        return self._connection is not None

    @property
    def connection(self) -> Connection:
        assert self._connection
        return self._connection

    def store(
        self,
        kind: ObjectKind,
        names: tuple[str, ...],
        before: Document | None,
        after: Document | None,
        verb: str = "",
    ) -> None:
        """Makes, replaces or deletes one object, unless that would change nothing."""
        self.scope.check_effort()
        if before == after:
            return
        document = None if after is None else orjson.dumps(after).decode()
        self.store_rows([Row(kind, "/".join(names).lower(), document)])
        if kind in ("recipient", "secrets"):
            self.scope.recipients.add(names[0].lower())
        else:
            self.scope.places.add(tuple(name.lower() for name in names))
        self.note(f"{kind}.{verb or verb_for(before, after)}", ".".join(names), before, after)

    def store_rows(self, rows: list[Row]) -> None:
        """Adds rows to the draft. The caller notes them in the trail and adds them to the scope."""
        self.rows.update({(row.kind, row.key): row for row in rows})
        self.revision = self.revision.with_rows(rows)

    def take_file(self, name: str, settings: RecipientSettings | None) -> None:
        """Makes the draft's state have, or lack, one recipient's file."""
        state = self.state
        others = {key: file for key, file in state.recipients.files.items() if key != name}
        files = others | {name: settings} if settings else others
        self._state = state.with_files(state.settings, files)

    def take_last_steps(self) -> None:
        for step in self.last_steps:
            step()

    def record(self, *entries: LedgerEntry) -> None:
        """Writes to the ledger what it does not say already."""
        if new := [entry for entry in entries if self.ledger.get(*entry[:2]) != entry.value]:
            self.entries.update({entry[:2]: entry for entry in new})
            self.revision = self.revision.with_entries(new)

    def note(
        self, action: str, subject: str, before: Document | None, after: Document | None
    ) -> None:
        """Adds an entry to the trail, without secrets or their hashes."""
        time = utc_text(datetime.now(UTC))
        before, after = (_without_hashes(_without_push_secrets(each)) for each in (before, after))
        self.trail.append(TrailEntry(time, self.actor, action, subject, before, after))


def verb_for(before: object, after: object) -> str:
    """Gives the trail's verb for a step between two forms of an object. None is no object."""
    return "create" if before is None else "delete" if after is None else "update"


def _without_push_secrets(document: Document | None) -> Document | None:
    if document is None:
        return None
    return document | {
        key: {name: without_secrets(each) for name, each in document[key].items()}
        for key in PUSH_KEYS
        if key in document
    }


def _without_hashes(document: Document | None) -> Document | None:
    if document is None or "tokens" not in document:
        return document
    shown = {key: value for key, value in document.items() if key not in ("tokens", "fileTokens")}
    if ended := document.get("ended"):
        shown["ended"] = {token_id(digest): moment for digest, moment in ended.items()}
    shown["secrets"] = [
        {"id": token_id(token["sha256"])} | {k: v for k, v in token.items() if k != "sha256"}
        for token in document["tokens"]
    ]
    return shown
