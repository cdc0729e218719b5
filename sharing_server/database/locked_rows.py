"""Reads, changes and writes rows that other replicas may be changing too."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table

from sharing_server.database.connection import upsert

Record = dict[str, Any]


def locked_rows(
    connection: Connection, table: Table, blanks: Sequence[Record]
) -> dict[str, Record]:
    """Locks rows until the transaction ends, and gives them by id. A missing one is its blank.

    They are taken in the order of their ids, so two replicas cannot each wait for the other's.
    """
    if not (by_id := {blank["id"]: blank for blank in blanks}):
        return {}
    insert = upsert(connection, table)
    touch = insert.on_conflict_do_update(index_elements=["id"], set_={"id": insert.excluded.id})
    found = connection.execute(touch.returning(table), [by_id[id] for id in sorted(by_id)])
    return {row["id"]: dict(row) for row in found.mappings()}


def replace_rows(connection: Connection, table: Table, rows: Sequence[Record]) -> None:
    if rows:
        insert = upsert(connection, table)
        values = {name: insert.excluded[name] for name in rows[0] if name != "id"}
        connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values), rows)
