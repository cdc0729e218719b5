"""The trail: who changed what, with before and after."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson
from sqlalchemy import Connection, RowMapping, func, or_, select

from sharing_server.config.document import Document
from sharing_server.database.tables import trail


@dataclass(frozen=True)
class TrailEntry:
    """One thing that was done to one object. It holds no secret, and no hash of one."""

    time: str
    actor: str
    action: str
    subject: str
    before: Document | None
    after: Document | None
    id: int = 0
    consequences: list[Document] = field(default_factory=list)
    """What it lifted, ended, restarted and began, and for whom."""


def append_to_trail(connection: Connection, entries: Sequence[TrailEntry]) -> None:
    rows = [
        {"time": e.time, "actor": e.actor, "action": e.action, "subject": e.subject}
        | {"before": _text(e.before), "after": _text(e.after)}
        | {"consequences": _text(e.consequences or None)}
        for e in entries
    ]
    if rows:
        connection.execute(trail.insert(), rows)


def read_trail(
    connection: Connection,
    *,
    equal: dict[str, str],
    search: str,
    days: tuple[str, str],
    before_id: int | None,
    count: int,
) -> list[TrailEntry]:
    """Gives the entries of the trail that match, the newest first.

    `equal` has values of columns, in any case; `days` are both included.
    """
    query = select(trail).where(func.substr(trail.c.time, 1, 10).between(*days))
    for name, value in equal.items():
        query = query.where(func.lower(trail.c[name]) == func.lower(value))
    if search:
        columns = (trail.c.actor, trail.c.action, trail.c.subject)
        query = query.where(or_(*(c.icontains(search, autoescape=True) for c in columns)))
    if before_id is not None:
        query = query.where(trail.c.id < before_id)
    rows = connection.execute(query.order_by(trail.c.id.desc()).limit(count)).mappings()
    return [*map(_entry, rows)]


def _entry(row: RowMapping) -> TrailEntry:
    documents = {key: orjson.loads(row[key] or "null") for key in ("before", "after")}
    consequences = orjson.loads(row["consequences"] or "[]")
    return TrailEntry(**{**row, **documents, "consequences": consequences})


def _text(document: object) -> str | None:
    return None if document is None else orjson.dumps(document).decode()
