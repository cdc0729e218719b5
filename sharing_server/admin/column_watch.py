"""Opens the tables whose columns a policy restricts, so that the ledger has their columns' names.

A table that nobody reads could otherwise be renamed, and its log cleaned up, unseen.
"""

import asyncio
import logging
import math
import time

from sharing_server import threads
from sharing_server.admin.administration import Administration
from sharing_server.admin.views.table_facts import whole_table
from sharing_server.config.shares import ANY_TABLE
from sharing_server.errors import SharingError
from sharing_server.scan.versions import latest_version
from sharing_server.shares.share import SharedSchema, SharedTable
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_SEARCH_SECONDS = 600
_REOPEN_SECONDS = 6 * 3600


async def watch_columns(administration: Administration) -> None:
    """Opens each table with restricted columns soon after it is shared, then a few times a day."""
    opened: dict[Location, float] = {}
    looked_at: tuple[object, object] = None, None
    next_search = 0.0
    while True:
        state, now = administration.state, time.monotonic()
        is_changed = state.settings is not looked_at[0] or state.revision.shares is not looked_at[1]
        if administration.is_loaded and (is_changed or now > next_search):
            looked_at, next_search = (state.settings, state.revision.shares), now + _SEARCH_SECONDS
            for table in await _restricted_tables(state):
                is_due = now > opened.get(table.location, -math.inf) + _REOPEN_SECONDS
                if is_due and await _open(administration.state, table):
                    opened[table.location] = now
        await asyncio.sleep(_LOOK_SECONDS)


async def _restricted_tables(state: ServerState) -> list[SharedTable]:
    def names_in(schema: SharedSchema) -> list[str] | None:
        """Gives the names of a schema's tables with restricted columns, or None for all."""
        if schema.options_of(ANY_TABLE).restricts_columns:
            return None
        return [name for name, table in schema.listed.items() if table.restricts_columns]

    def choose() -> list[tuple[SharedSchema, list[str] | None]]:
        return [(s, names_in(s)) for share in state.shares.values() for s in share.schemas.values()]

    tables: list[SharedTable] = []
    for schema, names in await threads.compute(choose):
        if names is None:
            tables += await schema.tables()
        else:
            tables += filter(None, map(schema.known_table, names))
    return tables


async def _open(state: ServerState, table: SharedTable) -> bool:
    """Reads a table's latest version, and says whether that worked."""
    try:
        await latest_version(whole_table(state, table))
    except SharingError:  # `check` and its recipients' requests report it.
        return False
    except Exception as error:  # It must never end the server.
        logger.error("Cannot read the columns of %s: %r", table, error)
        return False
    return True
