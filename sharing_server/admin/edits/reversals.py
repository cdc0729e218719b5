"""Tells an import that means a value from one whose folder is only older than a request.

A folder has every key, so an old copy would seem to name each restriction that was added since.
"""

from collections.abc import Iterator

from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.etags import etag_of
from sharing_server.config.document import Document
from sharing_server.database.ledger import REPLACED_VALUES, LedgerEntry

_UPDATES = ("share.update", "schema.update", "table.update", "recipient.update")
_UPDATES_OF_PUSH = ("recipient.webhook", "recipient.destination")
_HARMLESS_KEYS = ("name", "id", "comment", "contact", "displayName", "secrets", "shares")
_MOST_PER_OBJECT = 50


def track_reversals(change: AccessChange) -> None:
    """Records the values that a request replaces, and finds those that an import brings back."""
    for step in change.trail:
        kind, name = step.action.partition(".")[0], step.subject.lower()
        key = f"{kind} {name}"
        replaced = change.ledger.get(REPLACED_VALUES, key) or []
        if change.scope.way == "import" and replaced:
            if not {*replaced}.isdisjoint(_differing(step.after, step.before)):
                change.scope.reversed.add(("recipient" if kind == "recipient" else "share", name))
            change.record(LedgerEntry(REPLACED_VALUES, key, None))
        elif (
            change.scope.way == "request"
            and step.action in (*_UPDATES, *_UPDATES_OF_PUSH)
            and not change.recipient_files
        ):
            digests = [*dict.fromkeys([*replaced, *_differing(step.before, step.after)])]
            change.record(LedgerEntry(REPLACED_VALUES, key, digests[-_MOST_PER_OBJECT:] or None))


def _differing(document: Document | None, other: Document | None) -> Iterator[str]:
    """Yields a digest of each key, with its value, that another document has otherwise."""
    others = _flattened(other or {})
    for key, value in _flattened(document or {}).items():
        if key not in _HARMLESS_KEYS and others.get(key) != value:
            yield etag_of([key, value]).strip('"')[:16]


def _flattened(document: Document) -> Document:
    own = {key: value for key, value in document.items() if key != "tableDefaults"}
    return own | {f"default {k}": v for k, v in document.get("tableDefaults", {}).items()}
