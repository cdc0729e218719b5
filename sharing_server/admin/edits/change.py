"""A draft of the next revision, with its entries for the trail."""

from datetime import UTC, datetime

import orjson
from sqlalchemy import Connection

from sharing_server.admin.sources import Sources
from sharing_server.config.document import Document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import token_id, utc_text
from sharing_server.database.revision import Kind, Row
from sharing_server.database.trail import TrailEntry
from sharing_server.state import ServerState


class Change:
    """What one transaction does. Each step sees the steps before it."""

    def __init__(
        self, state: ServerState, files: ConfigFiles, actor: str, connection: Connection | None
    ) -> None:
        """Without a connection it is a rehearsal."""
        self.actor, self.files, self.revision = actor, files, state.revision
        self.rows: dict[tuple[Kind, str], Row] = {}
        self.trail: list[TrailEntry] = []
        self._state, self._connection = state, connection

    @property
    def state(self) -> ServerState:
        self._state = self._state.with_revision(self.revision)
        return self._state

    @property
    def sources(self) -> Sources:
        return Sources(self.files, self.revision)

    @property
    def is_rehearsal(self) -> bool:
        return self._connection is None

    @property
    def connection(self) -> Connection:
        assert self._connection
        return self._connection

    def store(
        self,
        kind: Kind,
        names: tuple[str, ...],
        before: Document | None,
        after: Document | None,
        verb: str = "",
    ) -> None:
        """Makes, replaces or deletes one object, unless that would change nothing."""
        if before == after:
            return
        document = None if after is None else orjson.dumps(after).decode()
        self.store_rows([Row(kind, "/".join(names).lower(), document)])
        verb = verb or ("create" if before is None else "delete" if after is None else "update")
        self.note(f"{kind}.{verb}", ".".join(names), before, after)

    def store_rows(self, rows: list[Row]) -> None:
        """The caller notes them in the trail."""
        self.rows.update({(row.kind, row.key): row for row in rows})
        self.revision = self.revision.with_rows(rows)

    def note(
        self, action: str, subject: str, before: Document | None, after: Document | None
    ) -> None:
        time, shown = utc_text(datetime.now(UTC)), map(_without_hashes, (before, after))
        self.trail.append(TrailEntry(time, self.actor, action, subject, next(shown), next(shown)))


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
