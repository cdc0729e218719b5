"""Answers whether some versions changed what one recipient sees of a table.

The planner decides, so "no" means that a query for those versions would give the recipient no file
and no new metadata. Where the planner refuses, fails or runs out of time, the answer is "maybe".
"""

from sharing_server import threads
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import SharingError
from sharing_server.policy.column_names import PhysicalPath, all_names
from sharing_server.scan.decisions import plan_version
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import plan_range
from sharing_server.scan.reader import Reader
from sharing_server.scan.results import RangeScan
from sharing_server.scan.spec import FixedVersions, ScanSpec, VersionRange

_VERSIONS_AT_ONCE = 100


async def might_have_changed(table: GrantedTable, versions: FixedVersions, reader: Reader) -> bool:
    """Whether versions might have changed the recipient's rows, or the metadata that it sees.

    It goes by the change feed where the table has one, and otherwise by added and removed files.
    It makes the copies that `reader` would need for them, within the table's deadline.
    """
    try:
        async with (
            table.limits.judging.place(table.grant.table.location),
            table.tables.judging.place(),
        ):
            return await table.attempt(lambda: _has_news(table, versions, reader), may_copy=True)
    except (SharingError, OSError):
        return True  # The recipient's own query will meet the cause, and report it.


async def _has_news(table: GrantedTable, versions: FixedVersions, reader: Reader) -> bool:
    if versions.first == 0:
        return True
    latest = await table.latest_snapshot(versions.last)
    if latest.configuration.mapped and table.policy.redaction:
        # A new name can hide a column in all versions at once, so that none seems to differ.
        before = await table.snapshot(versions.first - 1)
        if not _names(before.configuration) <= _names(latest.configuration):
            return True
    for first in range(versions.first, versions.last + 1, _VERSIONS_AT_ONCE):
        last = min(versions.last, first + _VERSIONS_AT_ONCE - 1)
        spec = ScanSpec(
            VersionRange(first, last, change_feed=latest.configuration.change_feed_enabled),
            page_size=1,
            fixed=FixedVersions(versions.table, first, last),
        )
        scan = await plan_range(table, spec, reader)
        has_files, redefined = await threads.compute(_contents, scan)
        if has_files:
            return True
        # A range starts with its first version's metadata, and does not say whether that is new.
        if await _might_redefine(latest, first):
            redefined[first] = scan.configuration
        for version, shown in redefined.items():
            old = await _shown_at(table, version - 1, reader)
            if (old.metadata, old.protocol) != (shown.metadata, shown.protocol):
                return True
    return False


def _contents(scan: RangeScan) -> tuple[bool, dict[int, TableConfiguration]]:
    """Tells whether a scan has files, and which versions have new metadata or protocols. Blocks."""
    batches = list(scan.files())
    redefined = {
        b.version: b.configuration for b in batches if b.has_new_metadata or b.new_protocol
    }
    return any(len(batch.files) for batch in batches), redefined


async def _might_redefine(latest: LatestSnapshot, version: int) -> bool:
    if version not in latest.commit_versions:
        return True
    commit = await latest.commit(version)
    return commit.metadata is not None or commit.protocol is not None


async def _shown_at(table: GrantedTable, version: int, reader: Reader) -> TableConfiguration:
    snapshot = await table.snapshot(version)
    return (await plan_version(table, snapshot, reader)).source.shown(snapshot.configuration)


def _names(configuration: TableConfiguration) -> set[tuple[PhysicalPath, str]]:
    named = all_names(configuration.schema.columns)
    return {(column.physical_path, name) for name, column in named}
