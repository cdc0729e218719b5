"""Decides which bytes of a read are new, by what any replica has billed for it before."""

from collections.abc import Sequence
from time import time

import orjson
from sqlalchemy import Connection

from sharing_server.database.locked_rows import Record, locked_rows, replace_rows
from sharing_server.database.spans import count_outside, united
from sharing_server.database.tables import billed

REMEMBERED_SECONDS = 24 * 3600

_LATE_SECONDS = 3600
"""How long after a request its batch is still expected."""


def settle_charges(connection: Connection, charges: Sequence[Record]) -> list[int]:
    """Gives the bytes to bill for each charge, and remembers them."""
    blank = {"spans": "[]", "until": 0, "finished_at": None}
    rows = locked_rows(connection, billed, [{"id": each["id"], **blank} for each in charges])
    amounts = [0] * len(charges)
    for at, charge in sorted(enumerate(charges), key=lambda each: each[1]["time"]):
        amounts[at] = _settle(rows[charge["id"]], charge)
    replace_rows(connection, billed, [*rows.values()])
    return amounts


def forget_old_charges(connection: Connection) -> None:
    connection.execute(billed.delete().where(billed.c.until < time() - _LATE_SECONDS))


def _settle(row: Record, charge: Record) -> int:
    if _begins_a_read(row, charge):
        row |= {"spans": "[]", "until": charge["time"] + REMEMBERED_SECONDS, "finished_at": None}
    spans, span = orjson.loads(row["spans"]), (charge["start"], charge["end"])
    row["spans"] = orjson.dumps(united([*spans, span])).decode()
    if charge["transfer"] == "finished":
        row |= {"finished_at": charge["time"], "until": charge["time"] + _LATE_SECONDS}
    return count_outside(spans, *span)


def _begins_a_read(row: Record, charge: Record) -> bool:
    """Whether a charge belongs to another read than the one that its row remembers.

    Replicas report in any order, so a transfer that broke off may come after its own retry.
    """
    if charge["time"] >= row["until"]:
        return True
    if row["finished_at"] is None:
        return False
    return bool(charge["transfer"] == "finished" or charge["began"] > row["finished_at"])
