"""Questions about a table's versions, which need none of its files."""

from datetime import datetime

from sharing_server.access.recipient import Grant
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.scan import ranges
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.spec import At, EarlierScan, FixedVersions, VersionRange


async def latest_version(table: GrantedTable) -> int:
    return (await table.attempt(lambda: table.snapshot(None))).version


async def latest_version_if_open(
    grant: Grant, tables: TableRegistry, staleness: float
) -> int | None:
    """Gives the latest version of an open table, or None if the table has to be loaded.

    This is a short cut to `latest_version`, which streams poll all day.
    """
    table = tables.at(grant.table.location)
    if not table.is_open:
        return None
    latest = await table.latest_snapshot(staleness)
    grant.policy.require_readable(latest.version, latest.configuration)
    return latest.version


async def first_version_from(table: GrantedTable, moment: datetime) -> int:
    """Finds the first version that was committed at or after a moment."""

    async def find() -> int:
        latest = await table.with_whole_log(await table.latest_snapshot(moment))
        await table.require_shared_moment(latest, moment)
        version = await latest.times.first_from(moment)
        (await table.policy_from(latest, version)).require_version(version)
        return version

    table.policy.require_history()
    return await table.attempt(find)


async def earliest_version(table: GrantedTable) -> int | None:
    """Finds the earliest version that is shared and still in the log.

    None if history is not shared.
    """

    async def find() -> int:
        latest = await table.with_whole_log(await table.latest_snapshot())
        in_the_log = latest.unbroken_from(latest.version)
        return max(in_the_log, (await table.policy_from(latest, None)).start_version)

    return await table.attempt(find) if table.policy.history_shared else None


async def fix_versions(
    table: GrantedTable, at: At | VersionRange | EarlierScan | None
) -> FixedVersions:
    """Gives the versions that a scan would read now, for one that is to be answered later."""

    async def find() -> FixedVersions:
        if isinstance(at, VersionRange):
            table.policy.require_history()
            _, cursor = await ranges.resolve(table, at, None)
            return FixedVersions(cursor.table, cursor.first, cursor.last)
        if isinstance(at, EarlierScan):
            return FixedVersions(at.table, at.version, at.version)
        snapshot = await table.snapshot(at)
        return FixedVersions(snapshot.configuration.id, snapshot.version, snapshot.version)

    return await table.attempt(find)
