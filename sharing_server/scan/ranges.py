"""The rules of a range of versions: where it starts and ends, and when it must be refused."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sharing_server import threads
from sharing_server.delta.actions.batch_parts import map_commits
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import InvalidRequest, VersionGone
from sharing_server.policy.partition_filter import PartitionFilter
from sharing_server.policy.policy import Policy
from sharing_server.scan.granted_table import GrantedTable, require_same_table
from sharing_server.scan.spec import RangeCursor, Schemas, SnapshotCursor, VersionRange


async def resolve(
    table: GrantedTable, asked: VersionRange, after: SnapshotCursor | RangeCursor | None
) -> tuple[LatestSnapshot, RangeCursor]:
    """Fixes a range's versions for all its pages, and gives a snapshot whose log covers them."""
    if isinstance(cursor := after, RangeCursor):
        latest = await table.latest_snapshot(cursor.last)
        require_same_table(cursor.table, latest.configuration.id)
    else:
        start, end = asked.start, asked.end
        latest = await table.latest_snapshot(start, end)
        if isinstance(start, datetime) or isinstance(end, datetime):
            latest = await table.with_whole_log(latest)
        if isinstance(start, datetime):
            await table.require_shared_moment(latest, start)
            start = await latest.times.first_from(start)
        if isinstance(end, datetime):
            end = await latest.times.last_until(end)
        # A stream takes its window to be complete, so there an end beyond the table is an error.
        if end is None or (asked.change_feed and end > latest.version):
            end = latest.version
        cursor = RangeCursor(latest.configuration.id, start, end, version=start)
    return await table.listed_for_range(latest, cursor.first, cursor.last), cursor


async def authorised_changes(
    latest: LatestSnapshot, changes: list[VersionChange], asked: VersionRange, policy: Policy
) -> list[VersionChange]:
    """Gives the changes in the recipient's partitions, unless they would show rows wrongly."""
    if asked.change_feed:
        _require_change_feed(changes)
    if asked.change_feed or policy.partition_filter or policy.redaction:
        for change in changes:
            await _require_readable_removes(latest, change)
    if allowed := policy.partition_filter:
        changes = await threads.compute(_filtered, changes, allowed, latest)
    _require_nothing_from_before_start(changes[0], policy.start_version)
    return changes


def schemas_for(asked: VersionRange, cursor: RangeCursor, policy: Policy) -> Schemas:
    """Says which schemas a range is read under. A released column changes one as the log would."""
    releases = any(cursor.first < each <= cursor.last for each in policy.column_changes.versions)
    return Schemas.LAST if releases and asked.schemas is Schemas.LAST_IF_CHANGED else asked.schemas


def only_configuration(
    changes: Sequence[VersionChange],
    schemas: Schemas,
    ends: tuple[TableConfiguration, TableConfiguration] | None = None,
) -> TableConfiguration | None:
    """Gives the configuration to read the whole range under, or None if each version has its own.

    `ends` has the range's first and last, where the changes are only a part of it.
    """
    if schemas is Schemas.EACH:
        return None
    first, final = ends or (changes[0].configuration, changes[-1].configuration)
    redefining = [change for change in changes[1:] if change.changes_metadata]
    # A commit that drops columns and also replaces files has replaced the schema.
    allow_drops = not any(len(change.files) for change in redefining)
    for change in reversed(redefining):
        before = changes[change.version - changes[0].version - 1].configuration
        if not final.reads_files_of(before, allow_drops=allow_drops):
            raise _schema_replaced(change)
    if ends and not final.reads_files_of(changes[-1].configuration, allow_drops=True):
        raise InvalidRequest(
            f"The table's schema was replaced after version {changes[-1].version}. Ask for a "
            "shorter range."
        )
    unchanged = final.schema.text == first.schema.text
    return None if schemas is Schemas.LAST_IF_CHANGED and unchanged else final


def _filtered(
    changes: Sequence[VersionChange], allowed: PartitionFilter, latest: LatestSnapshot
) -> list[VersionChange]:
    """Keeps the commits' files in the allowed partitions.

    This comes after choosing between change files and adds and removes. Otherwise a partition
    without change files would get the files that were only rewritten.
    """

    def keep(index: int, files: FileBatch) -> FileBatch:
        return files.where(allowed.mask(files, changes[index].configuration))

    kept = map_commits([change.files for change in changes], keep, latest.spilled)
    return [replace(change, files=files) for change, files in zip(changes, kept, strict=True)]


def _require_change_feed(changes: Sequence[VersionChange]) -> None:
    for change in changes:
        if not change.configuration.change_feed_enabled:
            raise InvalidRequest(
                f"The change data feed was not enabled at version {change.version}. Ask for a "
                "range in which it was, or ask the provider to set delta.enableChangeDataFeed."
            )


async def _require_readable_removes(latest: LatestSnapshot, change: VersionChange) -> None:
    """Refuses a commit whose new schema would read the files that it removes as nulls."""
    if not (change.changes_metadata and change.version and change.files.has_kind(Kind.REMOVE)):
        return
    try:
        before = await latest.configuration_at(change.version - 1)
    except VersionGone:
        raise VersionGone(
            f"The log no longer has the schema of the rows that version {change.version} removed. "
            f"The earliest usable version is {change.version + 1}."
        ) from None
    if not change.configuration.reads_files_of(before, allow_drops=False):
        raise _schema_replaced(change)


def _schema_replaced(change: VersionChange) -> InvalidRequest:
    return InvalidRequest(
        f"The table's schema was replaced at version {change.version}. Ask for the changes "
        "before it and those after it separately."
    )


def _require_nothing_from_before_start(change: VersionChange, start_version: int) -> None:
    """Refuses the first shared commit if it removes rows, as those were never shared."""
    if change.version == start_version > 0 and any(
        map(change.files.has_kind, (Kind.REMOVE, Kind.CDC))
    ):
        raise InvalidRequest(
            f"Version {start_version} changed rows from before this table was shared. Read it as "
            f"a snapshot, and ask for changes from version {start_version + 1} on."
        )
