"""Makes a change of the API or the console, with the versions that its released columns need."""

from functools import partial
from typing import TypeVar

from sharing_server.admin.administration import Administration
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import Edit, Outcome, Review
from sharing_server.admin.edits.releases import TableName, VersionsNeeded, fill_in_releases
from sharing_server.admin.views.table_facts import whole_table
from sharing_server.concurrency import in_parallel
from sharing_server.config.shares import ANY_TABLE
from sharing_server.errors import Conflict, SharingError, Unavailable
from sharing_server.scan.versions import latest_version
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState

T = TypeVar("T")

_AT_ONCE = 8


async def change_with_releases(
    administration: Administration,
    actor: str,
    edit: Edit[T],
    review: Review,
    *,
    is_dry: bool = False,
    is_large: bool = False,
) -> Outcome[T]:
    """Runs `Administration.change`, and fills in `columnsSince` for the columns that it releases.

    No table is opened under the write lock. A change that needs one gives up, and is made again.
    """
    versions: dict[TableName, dict[str, int]] = {}

    def releasing(change: AccessChange) -> T:
        result = edit(change)
        fill_in_releases(change, versions)
        return result

    while True:
        try:
            return await administration.change(
                actor, releasing, review, is_dry=is_dry, is_large=is_large
            )
        except VersionsNeeded as needed:
            look_up = partial(_latest_versions, await administration.current_state())
            found = await in_parallel(look_up, needed.tables, _AT_ONCE)
            versions.update(zip(needed.tables, found, strict=True))


async def _latest_versions(state: ServerState, name: TableName) -> dict[str, int]:
    share = state.shares.get(name[0])
    if not (share and (schema := share.schemas.get(name[1]))):
        raise Conflict(f"{'.'.join(name[:2])} has just been deleted.")
    if name[2] == ANY_TABLE:
        tables = [each for each in await schema.tables() if each.name.lower() not in schema.listed]
        if schema.faults:
            raise _unknown(".".join(name), schema.faults[0])
    elif table := await schema.table(name[2]):
        tables = [table]
    else:
        raise Conflict(f"{'.'.join(name)} has just been deleted.")
    versions = await in_parallel(partial(_latest_version, state), tables, _AT_ONCE)
    return {table.name.lower(): version for table, version in zip(tables, versions, strict=True)}


async def _latest_version(state: ServerState, table: SharedTable) -> int:
    try:
        return await latest_version(whole_table(state, table))
    except SharingError as error:
        raise _unknown(str(table), error) from None


def _unknown(table: str, error: SharingError) -> SharingError:
    return (Unavailable if isinstance(error, Unavailable) else Conflict)(
        f"Nothing was stored. To release a column without ending streams, the latest version of "
        f"{table} must be known: {error} Try again, or give the version under columnsSince."
    )
