"""Ids that may be used once on all replicas together.

They are those of batches of usage, of entries that have waited for the trail, and of sign-in links.
"""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from sharing_server.config.recipients import utc_text
from sharing_server.database.connection import upsert
from sharing_server.database.tables import used_ids

_REMEMBERED = timedelta(days=7)


def use_once(connection: Connection, id: str) -> bool:
    """Marks an id as used, and says whether this was its first use."""
    insert = upsert(connection, used_ids).values(id=id, time=utc_text(datetime.now(UTC)))
    return bool(connection.execute(insert.on_conflict_do_nothing().returning(used_ids.c.id)).all())


def forget_old_ids(connection: Connection) -> None:
    oldest = utc_text(datetime.now(UTC) - _REMEMBERED)
    connection.execute(used_ids.delete().where(used_ids.c.time < oldest))
