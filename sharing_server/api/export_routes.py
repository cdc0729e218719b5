"""Downloads a table as one file."""

import re
from urllib.parse import quote

from aiohttp import HttpVersion11, web

from sharing_server import memory
from sharing_server.access.limits import waiting_for_a_store
from sharing_server.access.read_terms import reading_of
from sharing_server.access.recipient import Grant
from sharing_server.api.context import event_of, exporting, grant_of, planning
from sharing_server.api.file_sending import bill_transfer, counted, pieces_of
from sharing_server.api.pacing import paced_stream
from sharing_server.api.routes import EXPORT, Routes
from sharing_server.api.streaming import send
from sharing_server.api.table_routes import TABLE, VERSION_HEADER
from sharing_server.doors.export.csv import Guard
from sharing_server.doors.export.download import CONTENT_TYPES, Download, ExportQuery
from sharing_server.doors.sharing.query import integer
from sharing_server.errors import InvalidRequest
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.scan.results import SnapshotScan
from sharing_server.telemetry.audit import Event

routes = Routes(EXPORT)

_PARAMETERS = ("format", "columns", "where", "limit", "version", "since", "formulas")


@routes.add("GET", TABLE + "/export", action="export", admit=grant_of, limit=exporting)
async def export(request: web.Request, grant: Grant) -> web.StreamResponse:
    return await send_export(request, grant, _query(request))


async def send_export(request: web.Request, grant: Grant, query: ExportQuery) -> web.StreamResponse:
    """Sends a table's rows as one file. The caller holds a place from `exporting`."""
    event = event_of(request)
    async with planning(request, grant) as table:
        with waiting_for_a_store():
            download = await Download.plan(table, query)
    event.first_version = event.last_version = download.scan.version
    if query.since is not None:
        event.first_version = min(query.since + 1, download.scan.version)
    name = f"{grant.table.name}.{query.format}"
    plain_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    full_name = f"filename*=UTF-8''{quote(name, safe='')}"
    response = web.StreamResponse(
        headers={
            "Content-Type": CONTENT_TYPES[query.format],
            "Content-Disposition": f'attachment; filename="{plain_name}"; {full_name}',
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            VERSION_HEADER: str(download.scan.version),
        }
    )
    # Without chunks or a length, a cut connection would look like the end of the file. And
    # whether a sheet can hold every value is known only at its end.
    async with memory.BUDGET.claim(DECODING_BYTES) as share:
        if request.version < HttpVersion11 or query.format == "xlsx":
            content = await download.whole(share)
            response.content_length, pieces = content.size, pieces_of(content, range(content.size))
        else:
            pieces = paced_stream(download.chunks(share), share, table.settings.state_dir)
        is_finished = False
        try:
            await send(request, response, counted(pieces, event))
            is_finished = event.is_complete
        finally:
            is_finished = is_finished or event.bytes == response.content_length
            _note_download(event, grant, query, download.scan, is_finished=is_finished)
        return response


def _note_download(
    event: Event, grant: Grant, query: ExportQuery, scan: SnapshotScan, *, is_finished: bool
) -> None:
    if event.bytes:
        event.reading = reading_of("download", grant, scan.version, scan.configuration.schema)
        key = f"{grant.policy.table_id(scan.table_id)} {scan.version} {query}"
        bill_transfer(event, key, 0, is_finished=is_finished)


def _query(request: web.Request) -> ExportQuery:
    fields = request.query
    if unknown := fields.keys() - set(_PARAMETERS):
        raise InvalidRequest(
            f"A download takes {', '.join(_PARAMETERS)}, and not {min(unknown)[:99]}."
        )
    if len(fields.getall("where", ())) > 1:
        raise InvalidRequest("where is given twice. Join the conditions with AND.")
    if (formulas := fields.get("formulas", "guard").lower()) not in ("guard", "keep"):
        raise InvalidRequest("formulas must be guard or keep.")
    return ExportQuery(
        fields.get("format", "csv").lower(),
        fields.getall("columns", []),
        integer(fields, "limit"),
        integer(fields, "version"),
        Guard.FORMULAS if formulas == "guard" else Guard.NONE,
        where=fields.get("where"),
        since=integer(fields, "since"),
    )
