"""Adds the ledger, filled with what the trail shows to have ended, and the trail's consequences."""

from collections.abc import Iterator
from secrets import token_hex
from typing import Any

import orjson
from alembic import op
from sqlalchemy import BigInteger, Column, Connection, Text, text

from sharing_server.database.tables import row_id

revision = "2"
down_revision = "1"

_ENDINGS = """
    SELECT time, action, subject, "before", "after" FROM trail
    WHERE "before" IS NOT NULL
      AND (action LIKE 'recipient.%' OR action LIKE 'secrets.%' OR action = 'share.ungrant')
    ORDER BY id
"""
_STORED = "SELECT kind, key, document FROM objects WHERE kind IN ('recipient', 'secrets')"


def upgrade() -> None:
    ledger = op.create_table(
        "ledger",
        Column("id", Text, primary_key=True),
        Column("section", Text, nullable=False),
        Column("key", Text, nullable=False),
        Column("value", Text),
        Column("revision", BigInteger, nullable=False, index=True),
    )
    op.add_column("trail", Column("consequences", Text))
    connection = op.get_bind()
    if not (entries := _entries(connection)):
        return
    number = connection.scalar(text("SELECT coalesce(max(number), 0) + 1 FROM revisions"))
    added = {"number": number, "stamp": token_hex(8)}
    connection.execute(text("INSERT INTO revisions VALUES (:number, :stamp)"), added)
    rows = [
        {"id": row_id(section, key), "section": section, "key": key}
        | {"value": orjson.dumps(value).decode(), "revision": number}
        for (section, key), value in entries.items()
    ]
    op.bulk_insert(ledger, rows)


def _entries(connection: Connection) -> dict[tuple[str, str], Any]:
    entries: dict[tuple[str, str], Any] = {}
    for time, action, subject, *documents in connection.execute(text(_ENDINGS)):
        before, after = (orjson.loads(each or "{}") for each in documents)
        if action == "share.ungrant":
            entries |= {(f"ended grants/{subject.lower()}", n): "" for n in before["recipients"]}
            continue
        for share in _shares(before) - _shares(after):
            entries[f"ended grants/{share}", subject] = ""
        if action == "recipient.delete":
            last = {"version": 1, "id": before.get("id", "")}
            gone = {"generation": 1, "settings": last, "is_gone": True, "is_removed": True}
            entries["recipients", subject] = gone
        for id, end in _ends(time, before, after):
            entries["ended secrets", id] = min(end, entries.get(("ended secrets", id), end))
    # What is in force now stays so, even if an import or a restore has brought it back.
    for kind, name, document in connection.execute(text(_STORED)):
        values = orjson.loads(document or "{}")
        if values and kind == "recipient":
            entries.pop(("recipients", name), None)
        for token in values.get("tokens", ()):
            key = "ended secrets", token["sha256"][:12]
            if entries.get(key) != token.get("expires"):
                entries.pop(key, None)
    return entries


def _shares(document: dict[str, Any]) -> set[str]:
    return {share.lower() for share in document.get("shares", ())}


def _ends(time: str, before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the id of each secret that one entry of the trail cut short, and its end."""
    left = {secret["id"]: secret.get("expires") for secret in after.get("secrets", ())}
    for secret in before.get("secrets", ()):
        if (end := left.get(secret["id"], time)) and end != secret.get("expires"):
            yield secret["id"], end
    yield from after.get("ended", {}).items()
