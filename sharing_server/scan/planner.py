"""Plans a scan: the one way from a grant to files. Read `plan_snapshot` from top to bottom."""

from dataclasses import replace
from typing import NamedTuple

from sharing_server import threads
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.scan import ranges, redacted
from sharing_server.scan.authorised_files import (
    authorised_files,
    files_in_partitions,
    require_files_confined,
)
from sharing_server.scan.decisions import choose_snapshot, choose_source, plan_version
from sharing_server.scan.granted_table import (
    GrantedTable,
    with_deadline_and_retry,
)
from sharing_server.scan.id_order import IdOrder
from sharing_server.scan.plain_source import PlainSource
from sharing_server.scan.range_pages import RangePage
from sharing_server.scan.range_parts import WholeRange, read_part
from sharing_server.scan.reader import Reader, Requirements
from sharing_server.scan.recipes import Commits, recipe_of
from sharing_server.scan.results import RangeScan, SnapshotScan, TableDescription
from sharing_server.scan.snapshot_pages import select_page
from sharing_server.scan.spec import (
    At,
    RangeCursor,
    ScanSpec,
    VersionRange,
)


@with_deadline_and_retry
async def plan_snapshot(table: GrantedTable, spec: ScanSpec, reader: Reader) -> SnapshotScan:
    """Plans a query for the live files of one version."""
    table.require_url_access()

    # 1. Fix the version. One that the policy does not share is refused.
    snapshot = await choose_snapshot(table, spec, reader)
    configuration = snapshot.configuration
    table = table.with_window_date(snapshot, spec.window_date)
    today = table.today.isoformat() if table.today else None

    # 2. Replay the log, and keep the files that the recipient may have.
    files = await authorised_files(table, snapshot)

    # 3. Choose originals or copies. From here on, hidden columns and rows are out of sight.
    source = (await plan_version(table, snapshot, reader, table.today, files)).source
    ids = IdOrder(reader.id_algorithm(source.requirements))
    if isinstance(source, PlainSource) and table.policy.redaction:
        candidates = await redacted.candidates(source, files, configuration, spec, ids)
    else:
        candidates = await source.candidates(files, configuration)

    # 4. Skip files by the predicate, stop at the limit, and cut out one page.
    (selected, next_page), totals = await threads.compute(
        lambda: (
            select_page(candidates, spec, ids, configuration.id, snapshot.version),
            candidates.totals(),
        )
    )

    # 5. Make any copies that the page still lacks.
    ready = selected if candidates.are_ready else await source.ready(selected, configuration)

    return SnapshotScan(
        configuration.id,
        source.requirements,
        ids,
        source.folders,
        recipe_of(source, snapshot.version, today=today),
        snapshot.version,
        None if spec.at is None else await snapshot.timestamp(),
        source.shown(configuration),
        replace(next_page, today=today) if next_page else None,
        today,
        _totals=totals,
        _selected=selected,
        _files=ready,
    )


class ReadRange(NamedTuple):
    """The commits of a range, or of one page, with the originals that the recipient may have."""

    latest: LatestSnapshot
    cursor: RangeCursor
    part: WholeRange
    changes: list[VersionChange]
    requirements: Requirements


async def read_range(table: GrantedTable, spec: ScanSpec) -> ReadRange:
    """Takes the first steps of `plan_range`, which do not depend on the reader."""
    asked = spec.at
    assert isinstance(asked, VersionRange)
    table.policy.require_history()
    table.require_url_access()

    # 1. Fix the first and last version. Ones that the policy does not share are refused.
    start = spec.after or (RangeCursor.at_start_of(spec.fixed) if spec.fixed else None)
    latest, cursor = await ranges.resolve(table, asked, start)
    policy = await table.policy_from(latest, cursor.first)
    policy.require_version(cursor.first)

    # 2. Read the commits: all of them, or of a long range only those of this page.
    part = await read_part(latest, cursor, asked, spec.page_size, policy)

    # 3. Keep the files that the recipient may have, and refuse a range that would mislead.
    changes = await ranges.authorised_changes(latest, part.changes, asked, policy)
    files = await require_files_confined(changes, policy)
    return ReadRange(latest, cursor, part, changes, part.requirements(files))


@with_deadline_and_retry
async def plan_range(table: GrantedTable, spec: ScanSpec, reader: Reader) -> RangeScan:
    """Plans a query for what a range of commits added and removed, or for its change feed."""
    asked = spec.at
    assert isinstance(asked, VersionRange)

    # 1 to 3. Fix the versions, read their commits, and keep the files that the recipient may have.
    latest, cursor, part, changes, requirements = await read_range(table, spec)

    # 4. Choose originals or copies, and the schema that they are read under.
    source = await choose_source(table, latest, requirements, reader, cursor.last)
    protocols = [source.at(c.version).shown(c.configuration).protocol for c in changes]
    first = source.at(cursor.first).shown(part.first)
    if only := part.only_configuration(changes, ranges.schemas_for(asked, cursor, table.policy)):
        changes = [replace(change, configuration=only) for change in changes]

    # 5. Make any copies. The page is cut out as the files are read.
    changes = await source.of_changes(changes, change_feed=asked.change_feed)
    ids = IdOrder(reader.id_algorithm(source.requirements))
    commits = Commits(changes[-1].version, asked.change_feed, cursor.last if only else None)

    return RangeScan(
        cursor.table,
        source.requirements,
        ids,
        source.folders,
        recipe_of(source, changes[0].version, commits),
        cursor.first,
        cursor.last,
        source.shown(only) if only else first,
        first.protocol,
        protocols,
        has_one_schema=only is not None,
        _changes=changes,
        _page=RangePage(cursor, spec.page_size, ids),
    )


@with_deadline_and_retry
async def describe(
    table: GrantedTable, at: At | None, reader: Reader, *, with_totals: bool = True
) -> TableDescription:
    """Gives what a scan of a version would say of the table.

    Files are loaded, and copies made, only if the totals depend on them.
    """
    snapshot = await choose_snapshot(table, ScanSpec(at), reader)
    plan = await plan_version(table, snapshot, reader)
    table, source, configuration = plan.table, plan.source, snapshot.configuration
    if not with_totals:
        totals = None
    elif isinstance(source, PlainSource):
        files = await plan.originals()
        if table.policy.redaction:
            totals = await redacted.totals(source, files, configuration)
        else:
            totals = (await source.candidates(files, configuration)).totals()
    elif table.policy.limits_partitions:
        totals = (await files_in_partitions(table, snapshot)).totals()
    else:
        totals = await snapshot.totals()
    shown = source.shown(configuration)
    return TableDescription(snapshot.version, shown, source.requirements, totals)


@with_deadline_and_retry
async def shown_configuration(table: GrantedTable, reader: Reader) -> TableConfiguration:
    """Gives the latest version's protocol and metadata as the recipient sees them.

    It raises the refusal that a scan would meet, and makes no copies.
    """
    snapshot = await choose_snapshot(table, ScanSpec(), reader)
    plan = await plan_version(table, snapshot, reader)
    return plan.source.shown(snapshot.configuration)
