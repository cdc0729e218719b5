"""Stores a change whole or not at all: in the database, or without it in stateDir. All block."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import TypeVar
from uuid import uuid4

from sqlalchemy import Connection

from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import Edit, Outcome, Review, carry_out
from sharing_server.config.files import ConfigFiles
from sharing_server.database.connection import Database
from sharing_server.database.ledger import ENDED_SECRETS, WAITING_TRAIL, LedgerEntry
from sharing_server.database.ledger_file import LedgerFile
from sharing_server.database.objects import latest_revision, store_revision
from sharing_server.database.revision import Revision
from sharing_server.database.trail import TrailEntry, append_to_trail
from sharing_server.database.used_ids import use_once
from sharing_server.state import ServerState

T = TypeVar("T")


@dataclass(frozen=True)
class Transactions:
    """The two places that a change can be stored in."""

    files: ConfigFiles
    database: Database
    ledger_file: LedgerFile

    def latest(self, known: Revision) -> Revision:
        """Gives the latest revision, with the ledger's entries in stateDir.

        It reads stateDir first, since entries move from there to the database.
        """
        known = self.with_local_entries(known)
        with self.database.reading() as connection:
            return latest_revision(connection, known)

    def with_local_entries(self, known: Revision) -> Revision:
        return known.with_local_entries(*self.ledger_file.read())

    def in_database(
        self, state: ServerState, actor: str, edit: Edit[T], review: Review, *, is_dry: bool = False
    ) -> Outcome[T]:
        """Runs an edit on the latest revision. It takes stateDir's entries along."""
        with self.database.writing() as connection:
            latest = latest_revision(connection, self.with_local_entries(state.revision))
            local = latest.ledger.local_entries()
            carried = [entry for entry in local if _is_news(latest, entry)]
            if local:
                ledger = latest.ledger.with_local(latest.ledger.local_number, ())
                latest = replace(latest, ledger=ledger).with_entries(carried)
            change = AccessChange(state.with_revision(latest), self.files, actor, connection)
            change.entries.update({entry[:2]: entry for entry in carried})
            outcome = carry_out(change, edit, review)
            if is_dry:
                connection.rollback()
                return outcome
            append_to_trail(connection, [*_waiting_trail(connection, local), *change.trail])
            stored = store_revision(
                connection, change.revision, change.rows.values(), change.entries.values()
            )
            change.take_last_steps()
        if local:
            with self.ledger_file.locked():
                self.ledger_file.discard(local)
        return replace(outcome, state=outcome.state.with_revision(stored))

    def in_state_dir(
        self, state: ServerState, actor: str, edit: Edit[T], review: Review
    ) -> Outcome[T]:
        """Stores only an edit's files, what it ends, and its trail if a database is to get that."""
        with self.ledger_file.locked():
            latest = self.with_local_entries(state.revision)
            change = AccessChange(state.with_revision(latest), self.files, actor, None)
            outcome = carry_out(change, edit, review)
            change.take_last_steps()
            if change.trail and self.database.is_in_use:
                change.record(LedgerEntry(WAITING_TRAIL, uuid4().hex, [*map(asdict, change.trail)]))
            if change.entries:
                self.ledger_file.add(change.entries.values(), is_all=not self.database.is_in_use)
            return replace(
                outcome, state=outcome.state.with_revision(self.with_local_entries(latest))
            )


def _waiting_trail(connection: Connection, local: Sequence[LedgerEntry]) -> list[TrailEntry]:
    """Gives the trail of changes that were made during an outage, unless another process has."""
    waiting = [e.value for e in local if e.section == WAITING_TRAIL and use_once(connection, e.key)]
    return sorted((TrailEntry(**each) for some in waiting for each in some), key=attrgetter("time"))


def _is_news(revision: Revision, entry: LedgerEntry) -> bool:
    """Whether an entry should go to the database: not if that ends the same secret sooner."""
    if entry.section == WAITING_TRAIL:
        return False
    stored = revision.ledger.stored.get(entry.section)
    sooner = stored.get(entry.key) if stored and entry.section == ENDED_SECRETS else None
    return sooner is None or bool(entry.value < sooner)
