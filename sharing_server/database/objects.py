"""Reads and writes revisions."""

from collections.abc import Collection
from dataclasses import replace
from secrets import token_hex
from typing import Any

import orjson
from sqlalchemy import Connection, Table, literal, select, union_all

from sharing_server.database.connection import upsert
from sharing_server.database.ledger import LedgerEntry
from sharing_server.database.revision import EMPTY, Revision, Row
from sharing_server.database.tables import ledger, objects, revisions, row_id


def latest_revision(connection: Connection, known: Revision = EMPTY) -> Revision:
    """Gives the latest revision.

    It reads only what has changed since a known one, unless the database has been replaced.
    """
    since = select(revisions).where(revisions.c.number >= known.number)
    found = connection.execute(since.order_by(revisions.c.number).limit(2)).all()
    if known.number and (not found or tuple(found[0]) != (known.number, known.stamp)):
        return _with_local_entries_of(known, latest_revision(connection))
    if len(found) <= bool(known.number):
        return known
    # One statement sees whole transactions, so its newest row says which revision it saw.
    queries = (
        select(literal(table is ledger), *columns, revisions)
        .join(revisions, revisions.c.number == table.c.revision)
        .where(table.c.revision > known.number)
        for table, columns in (
            (objects, (objects.c.kind, objects.c.key, objects.c.document)),
            (ledger, (ledger.c.section, ledger.c.key, ledger.c.value)),
        )
    )
    changed = connection.execute(union_all(*queries)).all()
    newest = max(changed, key=lambda row: row.number)
    revision = known.with_rows(Row(*row[1:4]) for row in changed if not row[0]).with_entries(
        LedgerEntry(row[1], row[2], orjson.loads(row[3] or "null")) for row in changed if row[0]
    )
    revision = _with_local_entries_of(known, revision)
    return replace(revision, number=newest.number, stamp=newest.stamp)


def descends_from(connection: Connection, revision: Revision) -> bool:
    """Whether a database once had a revision."""
    query = select(revisions).filter_by(number=revision.number, stamp=revision.stamp)
    return bool(connection.execute(query).all())


def store_revision(
    connection: Connection,
    draft: Revision,
    rows: Collection[Row],
    entries: Collection[LedgerEntry] = (),
) -> Revision:
    """Stores a draft's rows and entries as the next revision. The caller holds the lock.

    The draft must have been made from the latest revision.
    """
    if not (rows or entries):
        return draft
    revision = replace(draft, number=draft.number + 1, stamp=token_hex(8))
    connection.execute(revisions.insert(), {"number": revision.number, "stamp": revision.stamp})
    stored_rows = [{"id": row_id(row.kind, row.key), **row._asdict()} for row in rows]
    _replace(connection, objects, "document", stored_rows, revision.number)
    stored_entries = [
        {"id": row_id(section, key), "section": section, "key": key, "value": _text(value)}
        for section, key, value in entries
    ]
    _replace(connection, ledger, "value", stored_entries, revision.number)
    return revision


def _replace(
    connection: Connection, table: Table, column: str, rows: list[dict[str, Any]], number: int
) -> None:
    if rows:
        insert = upsert(connection, table)
        newer = {name: insert.excluded[name] for name in (column, "revision")}
        connection.execute(
            insert.on_conflict_do_update(index_elements=["id"], set_=newer),
            [row | {"revision": number} for row in rows],
        )


def _with_local_entries_of(known: Revision, found: Revision) -> Revision:
    return replace(found, ledger=replace(known.ledger, stored=found.ledger.stored))


def _text(value: object) -> str | None:
    return None if value is None else orjson.dumps(value).decode()
