"""Adds up usage, and keeps each recipient's last request of each kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, func, select, tuple_

from sharing_server.config.recipients import utc_text
from sharing_server.database.charges import settle_charges
from sharing_server.database.connection import upsert
from sharing_server.database.locked_rows import Record
from sharing_server.database.reads import add_reads
from sharing_server.database.record_filters import RecordFilter
from sharing_server.database.tables import (
    MOST_FIGURE,
    USAGE_FIGURES,
    USAGE_KEYS,
    last_requests,
    row_id,
    usage,
)
from sharing_server.database.used_ids import use_once

KIND_OF_REQUEST = ("recipient", "token", "table", "action", "is_range", "outcome")
_REQUESTS_KEPT = timedelta(days=400)


@dataclass(frozen=True)
class LastRequest:
    """The latest request that a recipient made of one kind, with one secret and outcome."""

    time: str
    recipient: str
    token: str | None
    table: str | None
    action: str
    is_range: bool
    """Whether it asked for a range of versions, as a stream does."""
    outcome: str
    status: int | None
    error_code: str | None
    version: int | None
    address: str
    request_id: str


def add_batch(connection: Connection, batch: Record) -> None:
    """Adds a batch of usage and reads, unless it has been added before."""
    if not use_once(connection, batch["id"]):
        return
    counts, reads = _keyed(batch["counts"], USAGE_KEYS), batch["reads"]
    by_id = {row["id"]: row for row in (*counts, *reads)}
    amounts = settle_charges(connection, batch["charges"])
    for charge, amount in zip(batch["charges"], amounts, strict=True):
        for row in (by_id[id] for id in (charge["usage"], charge["read"]) if id):
            row["data_bytes"] = min(row["data_bytes"] + amount, MOST_FIGURE)
    _add_usage(connection, counts, batch["requests"])
    add_reads(connection, reads, batch["terms"])


def _add_usage(
    connection: Connection, counts: Sequence[Record], requests: Sequence[Record]
) -> None:
    insert = upsert(connection, usage)
    sums = {name: usage.c[name] + insert.excluded[name] for name in USAGE_FIGURES}
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=sums), counts)
    insert = upsert(connection, last_requests)
    connection.execute(
        insert.on_conflict_do_update(
            index_elements=["id"],
            set_={name: insert.excluded[name] for name in requests[0]},
            where=last_requests.c.time <= insert.excluded.time,
        ),
        _keyed(requests, KIND_OF_REQUEST),
    )


def read_usage(
    connection: Connection,
    *,
    by: Sequence[str],
    wanted: RecordFilter,
    after: Sequence[str] | None,
    count: int,
) -> list[Record]:
    """Gives the sums of usage, grouped and ordered by the columns `by`."""
    keys = [usage.c[name] for name in by]
    query = select(*keys, *(func.sum(usage.c[name]).label(name) for name in USAGE_FIGURES))
    query = query.where(*wanted.conditions(usage, usage.c.day))
    query = query.group_by(*keys).order_by(*keys).limit(count)
    if after:
        query = query.where(tuple_(*keys) > tuple(after))
    rows = connection.execute(query).mappings()
    return [{**row, **{name: int(row[name]) for name in USAGE_FIGURES}} for row in rows]


def read_last_requests(
    connection: Connection, count: int, since: str = "", **equal: object
) -> list[LastRequest]:
    """Gives the last requests whose columns have some values, the newest first."""
    query = select(*(c for c in last_requests.c if c.name != "id")).filter_by(**equal)
    query = query.where(last_requests.c.time >= since).order_by(last_requests.c.time.desc())
    return [LastRequest(**row) for row in connection.execute(query.limit(count)).mappings()]


def last_uses(connection: Connection, recipients: Sequence[str]) -> dict[tuple[str, str], str]:
    """Gives when each secret was last used, by its recipient and its id."""
    keys = last_requests.c.recipient, last_requests.c.token
    query = select(*keys, func.max(last_requests.c.time)).where(keys[0].in_(recipients))
    return {(name, token): time for name, token, time in connection.execute(query.group_by(*keys))}


def prune_last_requests(connection: Connection) -> None:
    """Deletes the records of recipients' latest requests that are too old to show."""
    oldest = utc_text(datetime.now(UTC) - _REQUESTS_KEPT)
    connection.execute(last_requests.delete().where(last_requests.c.time < oldest))


def _keyed(records: Sequence[Record], keys: Sequence[str]) -> list[Record]:
    """Gives records their ids, and sorts them by those.

    In that order, two replicas cannot each wait for the other's rows.
    """
    keyed = [{**record, "id": row_id(*(record[key] for key in keys))} for record in records]
    return sorted(keyed, key=lambda record: record["id"])
