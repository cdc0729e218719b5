"""What has been read lately: whose copies, by what kind of client, and how far by streams."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, select

from sharing_server.database import tables
from sharing_server.database.connection import upsert
from sharing_server.database.tables import row_id

_ROWS_AT_ONCE = 1000


class Demand(NamedTuple):
    """One way in which a table's copies have been needed."""

    table: str
    kind: str
    """`stream` for the files that commits add and remove, and `files` for all else."""
    reader: str
    """The kind of client, as JSON."""


class StreamPosition(NamedTuple):
    """How far one recipient has read a table's changes."""

    table: str
    recipient: str
    version: int
    time: float


def store_demand(connection: Connection, demand: Sequence[Demand]) -> None:
    rows = [{"id": row_id(*each), **each._asdict(), "time": time.time()} for each in demand]
    _store(connection, tables.demand, rows, ("time",))


def store_positions(connection: Connection, positions: Sequence[StreamPosition]) -> None:
    rows = [{"id": row_id(each.table, each.recipient), **each._asdict()} for each in positions]
    _store(connection, tables.stream_positions, rows, ("version", "time"))


def demand_since(connection: Connection, moment: float) -> list[Demand]:
    columns = tables.demand.c
    query = select(*(columns[name] for name in Demand._fields)).where(columns.time >= moment)
    return sorted(Demand(*row) for row in connection.execute(query))


def positions_since(connection: Connection, moment: float) -> list[StreamPosition]:
    columns = tables.stream_positions.c
    query = select(*(columns[name] for name in StreamPosition._fields))
    return [StreamPosition(*row) for row in connection.execute(query.where(columns.time >= moment))]


def forget_reads(connection: Connection, before: float) -> None:
    for table in (tables.demand, tables.stream_positions):
        connection.execute(table.delete().where(table.c.time < before))


def _store(
    connection: Connection, table: Table, rows: list[dict[str, Any]], changing: Sequence[str]
) -> None:
    # In one order on every replica, so that two statements cannot wait for each other's rows.
    waiting = iter(sorted(rows, key=lambda row: row["id"]))
    while some := [*islice(waiting, _ROWS_AT_ONCE)]:
        insert = upsert(connection, table).values(some)
        newer = {name: insert.excluded[name] for name in changing}
        is_newer = table.c.time < insert.excluded.time
        connection.execute(
            insert.on_conflict_do_update(index_elements=["id"], set_=newer, where=is_newer)
        )
