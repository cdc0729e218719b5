"""The trail: who changed what, with before and after."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson
from sqlalchemy import Connection, RowMapping, func, or_, select

from sharing_server.config.document import Document
from sharing_server.database.tables import trail
from sharing_server.database.trail_words import summary_of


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
    summary: str = ""
    """What was done, in words. An entry gets it when it is stored."""


def append_to_trail(connection: Connection, entries: Sequence[TrailEntry]) -> None:
    rows = [
        {"time": e.time, "actor": e.actor, "action": e.action, "subject": e.subject}
        | {"before": _text(e.before), "after": _text(e.after)}
        | {"consequences": _text(e.consequences or None)}
        | {"summary": summary_of(e.action, e.subject, e.before, e.after)}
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

    `equal` has values of columns, in any case; `days` are both included. Each word of
    `search` must be somewhere in the entry.
    """
    query = select(trail).where(func.substr(trail.c.time, 1, 10).between(*days))
    for name, value in equal.items():
        is_named = func.lower(trail.c[name]) == func.lower(value)
        if name == "actor":
            is_named |= trail.c.actor.iendswith(f":{value}", autoescape=True)
        query = query.where(is_named)
    texts = [column for column in trail.c if column.name not in ("id", "time")]
    for word in search.split():
        query = query.where(or_(*(c.icontains(word, autoescape=True) for c in texts)))
    if before_id is not None:
        query = query.where(trail.c.id < before_id)
    rows = connection.execute(query.order_by(trail.c.id.desc()).limit(count)).mappings()
    return [*map(_entry, rows)]


def _entry(row: RowMapping) -> TrailEntry:
    documents = {key: orjson.loads(row[key] or "null") for key in ("before", "after")}
    consequences = orjson.loads(row["consequences"] or "[]")
    summary = row["summary"] or summary_of(row["action"], row["subject"], **documents)
    return TrailEntry(**{**row, **documents, "consequences": consequences, "summary": summary})


def _text(document: object) -> str | None:
    return None if document is None else orjson.dumps(document).decode()
