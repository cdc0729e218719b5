"""Reads and writes revisions."""

from collections.abc import Collection
from dataclasses import replace
from secrets import token_hex

from sqlalchemy import Connection, select

from sharing_server.database.connection import upsert
from sharing_server.database.revision import EMPTY, Revision, Row
from sharing_server.database.tables import objects, revisions, row_id


def latest_revision(connection: Connection, known: Revision = EMPTY) -> Revision:
    """Reads only what has changed since a known one, unless a restore has undone that."""
    since = select(revisions).where(revisions.c.number >= known.number)
    found = connection.execute(since.order_by(revisions.c.number).limit(2)).all()
    if known.number and (not found or tuple(found[0]) != (known.number, known.stamp)):
        return latest_revision(connection)
    if len(found) <= bool(known.number):
        return known
    # One statement sees whole transactions, so its newest row says which revision it saw.
    changed = connection.execute(
        select(objects.c.kind, objects.c.key, objects.c.document, revisions)
        .join(revisions, revisions.c.number == objects.c.revision)
        .where(objects.c.revision > known.number)
    ).all()
    newest = max(changed, key=lambda row: row.number)
    revision = known.with_rows(Row(*row[:3]) for row in changed)
    return replace(revision, number=newest.number, stamp=newest.stamp)


def store_revision(connection: Connection, draft: Revision, rows: Collection[Row]) -> Revision:
    """Stores the rows that made a draft of the latest revision. The caller holds the lock."""
    if not rows:
        return draft
    revision = replace(draft, number=draft.number + 1, stamp=token_hex(8))
    connection.execute(revisions.insert(), {"number": revision.number, "stamp": revision.stamp})
    insert = upsert(connection, objects)
    newer = {name: insert.excluded[name] for name in ("document", "revision")}
    connection.execute(
        insert.on_conflict_do_update(index_elements=["id"], set_=newer),
        [
            {"id": row_id(row.kind, row.key), **row._asdict(), "revision": revision.number}
            for row in rows
        ],
    )
    return revision
