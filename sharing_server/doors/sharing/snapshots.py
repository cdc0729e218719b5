"""Answers a query for the files of one version."""

from collections.abc import Iterator
from dataclasses import asdict

from sharing_server.doors.sharing.billing import SnapshotBill
from sharing_server.doors.sharing.file_lines import Stamp
from sharing_server.doors.sharing.hints import hinted_spec
from sharing_server.doors.sharing.query import SnapshotQuery
from sharing_server.doors.sharing.refresh import Refresh
from sharing_server.doors.sharing.request import Reply, TableRequest
from sharing_server.doors.sharing.table_lines import end_stream_line, metadata_line, protocol_line
from sharing_server.scan.planner import plan_snapshot
from sharing_server.scan.spec import FixedVersions, ScanSpec, SnapshotCursor


async def snapshot_reply(
    request: TableRequest, query: SnapshotQuery, fixed: FixedVersions | None = None
) -> Reply:
    """Plans the query, and gives its lines."""
    table, asked = request.granted, (query.at, query.hints)
    cursor, refresh = None, None
    if query.paging.token:
        cursor = SnapshotCursor(**request.open_page_token(asked, query.paging.token))
    elif query.refresh_token:
        refresh = Refresh.open(request, query.refresh_token)
    spec = ScanSpec(
        query.at,
        page_size=request.page_size(query.paging),
        after=cursor,
        refresh_of=refresh,
        fixed=fixed,
    )
    spec = await hinted_spec(spec, query.hints, table)

    scan = await plan_snapshot(table, spec, request.client.reader)
    lines = await request.encoder(scan)
    bill = SnapshotBill(request, query, scan, lines)

    def chunks() -> Iterator[bytes]:
        shown = scan.configuration
        stamp = None if scan.timestamp is None else Stamp(scan.version, scan.timestamp)
        yield protocol_line(lines.format, shown.needed_protocol) + metadata_line(
            lines.format,
            shown,
            table.grant,
            scan.version if stamp else None,
            scan.totals(),
            window_date=scan.today if request.client.wants_window_date else None,
        )
        for batch in scan.files():
            yield from lines.of_snapshot(batch, shown, stamp)
        page_token = refresh_token = None
        if scan.next_page:
            note = bill.next_page().as_note()
            page_token = request.seal_page_token(asked, asdict(scan.next_page), note)
        if query.wants_refresh_token:
            files = None if scan.next_page or cursor else scan.fingerprint()
            new = Refresh(scan.table_id, scan.version, files, today=scan.today)
            refresh_token = (refresh or new).seal(request, bill.start())
        if query.paging.max_files or refresh_token or request.client.wants_end_stream:
            yield end_stream_line(lines.expires_ms, page_token, refresh_token)

    return Reply(lines.format, scan.version, scan.version, chunks(), lines, charges=bill.charges)
