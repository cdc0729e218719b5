"""Records in the trail that an admin is shown a table's rows."""

from datetime import UTC, datetime

from sharing_server.admin.explain import Explanation
from sharing_server.config.document import Document
from sharing_server.config.recipients import utc_text
from sharing_server.database.connection import Database
from sharing_server.database.trail import TrailEntry, append_to_trail


async def note_sample(database: Database, actor: str, shown: Explanation) -> None:
    about = {"recipient": shown.recipient, "version": shown.version}
    await note_rows_shown(database, actor, shown.table, len(shown.sample), about)


async def note_rows_shown(
    database: Database, actor: str, table: str, rows: int, about: Document
) -> None:
    """Adds an entry without any value. Call it first: rows that it cannot record are not shown."""
    now = utc_text(datetime.now(UTC))
    entry = TrailEntry(now, actor, "table.read", table, None, {"rows": rows, **about})

    def append() -> None:
        with database.writing(alone=False) as connection:
            append_to_trail(connection, [entry])

    if rows and database.is_in_use:
        await database.run(append)
