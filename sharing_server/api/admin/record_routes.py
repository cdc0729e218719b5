"""Usage, reads and the trail."""

from collections.abc import AsyncGenerator

from aiohttp import web

from sharing_server.admin.views import records
from sharing_server.admin.views.paging import Paging
from sharing_server.admin.views.reads import Read, ReadsQuery, list_reads, reads_csv
from sharing_server.admin.views.records import TrailQuery, Usage, UsageQuery
from sharing_server.api.admin.calls import Call
from sharing_server.api.admin.operations import Operations
from sharing_server.api.context import SERVICE
from sharing_server.api.streaming import send
from sharing_server.database.trail import TrailEntry
from sharing_server.paging import Page

operations = Operations()


@operations.add("GET", "/usage")
async def get_usage(call: Call, query: UsageQuery) -> Page[Usage] | web.StreamResponse:
    """Sum up what recipients have used. The last few seconds may be missing."""
    administration = call.administration
    await flush_usage(call.request, query)
    if query.format == "csv":
        return await send_csv(
            call.request, query.file_name("usage"), records.usage_csv(administration, query)
        )
    return await records.list_usage(administration, query)


@operations.add("GET", "/reads")
async def get_reads(call: Call, query: ReadsQuery) -> Page[Read] | web.StreamResponse:
    """List who read what, and under which terms. The last few seconds may be missing."""
    administration = call.administration
    await flush_usage(call.request, query)
    if query.format == "csv":
        return await send_csv(
            call.request, query.file_name("reads"), reads_csv(administration, query)
        )
    return await list_reads(administration, query)


@operations.add("GET", "/trail")
async def get_trail(call: Call, query: TrailQuery) -> Page[TrailEntry] | web.StreamResponse:
    """List who changed what, with before and after."""
    database = call.administration.database
    if query.format == "csv":
        return await send_csv(
            call.request, query.file_name("trail"), records.trail_csv(database, query)
        )
    return await records.list_trail(database, query)


async def flush_usage(request: web.Request, query: Paging) -> None:
    """Stores what this process has counted, before the first page of a report."""
    if (recorder := request.app[SERVICE].usage) and not query.page_token:
        await recorder.flush()


async def send_csv(
    request: web.Request, name: str, text: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    headers = {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{name}"',
    }
    return await send(request, web.StreamResponse(headers=headers), text)
