"""Brings the database's shares and recipients back to a backup's, but for what was ended since."""

from pathlib import Path

from sqlalchemy import Connection

from sharing_server.admin.consequences.recipients import has_lost
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.recipient_stores import save_in_database
from sharing_server.admin.edits.shares import delete_share, store_share
from sharing_server.database.backup import merge_records
from sharing_server.database.ledger import ENDED_SECRETS, UNLISTED, Ledger
from sharing_server.database.objects import descends_from, latest_revision
from sharing_server.database.revision import Revision
from sharing_server.storage.location import Location


def restore(change: AccessChange, backup: Connection, file: Path) -> list[str]:
    """Restores a backup's shares and recipients, and gives notes on what it left as it was.

    It is an edit like any other, so the trail and usage go on.
    """
    saved, live = latest_revision(backup), change.revision
    change.scope.way = "restore"
    change.note("database.restore", file.name, None, {"revision": saved.number})
    merge_records(backup, change.connection)
    _merge_ledger(change, saved.ledger, not descends_from(change.connection, saved))
    for name in sorted({*live.shares} - {*saved.shares}):
        delete_share(change, name)
    for name in sorted(saved.shares):
        store_share(change, saved.shares[name].whole(), lambda text, _: Location.parse(text))
    for name in sorted({*live.recipients} - {*saved.recipients}):
        save_in_database(change, name, None)
    notes = [note for name in sorted(saved.recipients) for note in _recipient(change, saved, name)]
    for name, issued in saved.secrets.items():
        is_same = change.ledger.label_of(name) == saved.ledger.label_of(name)
        if is_same and name not in change.revision.secrets:
            change.store("secrets", (name,), None, issued.as_values())
    return notes


def _merge_ledger(change: AccessChange, saved: Ledger, is_other_database: bool) -> None:
    """Takes what only the backup knows to have ended, as when the database was lost."""
    for entry in saved.entries():
        known = change.ledger.get(entry.section, entry.key)
        if entry.section == ENDED_SECRETS:
            is_news = known is None or entry.value < known
        else:
            is_news = known is None and (is_other_database or entry.section == UNLISTED)
        if is_news:
            change.record(entry)


def _recipient(change: AccessChange, saved: Revision, name: str) -> list[str]:
    """Restores one recipient, and gives notes on what it does not get back."""
    settings, stored = saved.recipients[name].settings, change.revision.recipients.get(name)
    record = change.ledger.record_of(name)
    if record.is_removed and not stored:
        return [f"{name} was removed since, and stays so."]
    if record.generation > saved.ledger.record_of(name).generation:
        return [f"{name} is another recipient than the backup's, and stays as it is."]
    lost = [s for s in settings.shares if _has_lost(change, name, s)]
    if lost:
        left = tuple(share for share in settings.shares if share not in lost)
        settings = settings.model_copy(update={"shares": left})
    if stored:
        live = stored.settings
        settings = settings.model_copy(update={"id": live.id, "tokens": live.tokens})
        settings = settings.with_push_of(live)
    save_in_database(change, name, settings)
    return [f"{name} has lost the share {share} since, and does not get it back." for share in lost]


def _has_lost(change: AccessChange, name: str, share: str) -> bool:
    live = change.revision.recipients.get(name)
    if live and share.lower() in live.shares:
        return False
    return has_lost(change.before, change.state, name, share.lower())
