"""Answers a query for a range of versions: a streaming window or a change feed."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from sharing_server.delta.configuration import Protocol
from sharing_server.doors.sharing.billing import RangeBill
from sharing_server.doors.sharing.client import Client, Format
from sharing_server.doors.sharing.query import FilePaging, RangeQuery
from sharing_server.doors.sharing.request import Reply, TableRequest
from sharing_server.doors.sharing.table_lines import end_stream_line, metadata_line, protocol_line
from sharing_server.scan.planner import plan_range
from sharing_server.scan.spec import FixedVersions, RangeCursor, ScanSpec, Schemas, VersionRange


async def range_reply(
    request: TableRequest, query: RangeQuery, fixed: FixedVersions | None = None
) -> Reply:
    """Plans the query, and gives its lines."""
    client, grant = request.client, request.granted.grant
    asked = replace(query, paging=FilePaging())
    token = query.paging.token
    after = RangeCursor(**request.open_page_token(asked, token)) if token else None
    spec = ScanSpec(
        VersionRange(query.start, query.end, query.change_feed, _schemas(query, client)),
        page_size=request.page_size(query.paging),
        after=after,
        fixed=fixed,
    )

    scan = await plan_range(request.granted, spec, client.reader)
    lines = await request.encoder(scan)
    bill = RangeBill(request, query, after, scan, lines)

    format, first = lines.format, scan.first_version
    with_protocols = query.historical_protocol and format is Format.DELTA
    # Spark discards the versions that it has processed, and the metadata with them. It then takes
    # the change feed to be off, unless the version that it goes on from says otherwise.
    needs_metadata_each_version = (
        query.change_feed and format is Format.DELTA and client.is_spark_stream
    )

    def chunks() -> Iterator[bytes]:
        if with_protocols:
            yield protocol_line(format, scan.first_protocol, first)
        else:
            needed = (each.needed_protocol for each in scan.requirements.configurations)
            yield protocol_line(format, Protocol.covering(needed))
        yield metadata_line(format, scan.configuration, grant, first)
        for batch in scan.files(restating_metadata=needs_metadata_each_version):
            if with_protocols and batch.new_protocol:
                yield protocol_line(format, batch.new_protocol, batch.version)
            if batch.has_new_metadata:
                yield metadata_line(format, batch.configuration, grant, batch.version)
            yield from lines.of_changes(batch.files, batch.configuration)
        if query.paging.max_files or client.wants_end_stream:
            token = None
            if cursor := scan.next_page:
                note = bill.next_page(cursor).as_note()
                token = request.seal_page_token(asked, asdict(cursor), note)
            yield end_stream_line(lines.expires_ms, token)

    return Reply(
        format, first, scan.last_version, chunks(), lines, is_range=True, charges=bill.charges
    )


def _schemas(query: RangeQuery, client: Client) -> Schemas:
    if not query.historical_metadata:
        return Schemas.LAST
    # Python asks for the history of the metadata, but then fails on any change of schema.
    return Schemas.LAST_IF_CHANGED if query.change_feed and client.is_python else Schemas.EACH
