"""The one rule of billing: what any replica has billed is not billed again for 24 hours."""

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
    blank = {"spans": "[]", "until": 0}
    rows = locked_rows(connection, billed, [{"id": each["id"], **blank} for each in charges])
    amounts = [0] * len(charges)
    for at, charge in sorted(enumerate(charges), key=lambda each: each[1]["time"]):
        amounts[at] = _settle(rows[charge["id"]], charge)
    replace_rows(connection, billed, [*rows.values()])
    return amounts


def forget_old_charges(connection: Connection) -> None:
    connection.execute(billed.delete().where(billed.c.until < time() - _LATE_SECONDS))


def _settle(row: Record, charge: Record) -> int:
    """Counts a charge's new bytes. The 24 hours run from the last that were billed.

    A calendar day would not do, as a retry may come after midnight.
    """
    spans = orjson.loads(row["spans"]) if charge["time"] < row["until"] else []
    span = charge["start"], charge["end"]
    if amount := count_outside(spans, *span):
        row["spans"] = orjson.dumps(united([*spans, span])).decode()
        row["until"] = max(row["until"], charge["time"] + REMEMBERED_SECONDS)
    return amount
