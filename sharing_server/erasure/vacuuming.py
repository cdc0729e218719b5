"""Says which files of a table's past a vacuum has yet to remove, and whose streams need them."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from sharing_server.database.demand import positions_since
from sharing_server.delta.actions.keys import FOREIGN_MARK, IN_A_LOG, name_of
from sharing_server.erasure.stored_table import StoredTable
from sharing_server.jobs.job import JobContext
from sharing_server.scan.granted_table import GrantedTable

_STREAMS_COUNT_FOR_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Unvacuumed:
    """The data files and change files that the store has, and the latest version does not."""

    count: int
    example: str
    last_needed_by: int | None
    """The newest version whose changes are read from one of them."""


@dataclass(frozen=True, order=True)
class EndangeredStream:
    """A recipient's stream that has not yet passed the versions that a vacuum would take."""

    table: str
    recipient: str
    version: int
    """The version up to which it has read."""
    needs_version: int
    """The version that it must have passed before the vacuum."""


async def unvacuumed_files(table: GrantedTable) -> Unvacuumed | None:
    """Lists the table's folder, so it finds a file whether or not any commit still names it."""
    stored = await StoredTable.of(table)
    files = await stored.in_its_folder()
    if table.policy.auxiliary_locations:
        files += (await stored.elsewhere())[0]
    stored = await StoredTable.of(table)  # After the listing, so that a new file is no old one.
    keys = {key for key in map(stored.key_of, files) if _is_data(key)} - await stored.live_keys()
    if table.tables.is_derived(table.grant.table.location):
        # Its folder also has files that the server's log stands in for, such as Iceberg's deletes.
        own = [key for key in keys if FOREIGN_MARK in key]
        named = {key async for _, batch in stored.commits() for key in batch["key"].tolist()}
        keys = (keys & named).difference(own)
    if not keys:
        return None
    return Unvacuumed(len(keys), name_of(min(keys)), await stored.last_version_that_needs(keys))


async def streams_before(
    context: JobContext, version: int, tables: Collection[str]
) -> list[EndangeredStream]:
    """Lists the streams of some shared tables that were last seen short of a version."""
    database, since = context.records.database, time.time() - _STREAMS_COUNT_FOR_SECONDS
    if not database.is_in_use:
        return []
    names = {name.lower() for name in tables}
    return sorted(
        EndangeredStream(each.table, each.recipient, each.version, version)
        for each in await database.query(partial(positions_since, moment=since))
        if each.table.lower() in names and each.version < version
    )


def _is_data(key: str) -> bool:
    return key.endswith(".parquet") and not re.search(IN_A_LOG, key)
