"""Answers a request for a table's metadata."""

from sharing_server.doors.sharing.client import Format
from sharing_server.doors.sharing.request import Reply, TableRequest
from sharing_server.doors.sharing.table_lines import metadata_line, protocol_line
from sharing_server.policy import window
from sharing_server.scan.planner import describe
from sharing_server.scan.spec import At


async def metadata_reply(request: TableRequest, at: At | None, *, with_totals: bool) -> Reply:
    """Gives a table's metadata, in the format that a query for the same version would get."""
    about = await describe(request.granted, at, request.client.reader, with_totals=with_totals)
    format, shown = request.client.format_for(about.requirements), about.configuration
    totals, version = about.totals, None if at is None else about.version
    needs_size = format is Format.DELTA or request.client.is_spark
    tells_date = request.client.wants_window_date and request.granted.grant.policy.window
    lines = protocol_line(format, shown.needed_protocol) + metadata_line(
        format,
        shown,
        request.granted.grant,
        version,
        totals,
        needs_size=needs_size,
        window_date=window.today().isoformat() if tells_date else None,
    )
    return Reply(format, about.version, about.version, iter([lines]))
