"""Downloads a table as one file."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from urllib.parse import quote

from aiohttp import HttpVersion11, web

from sharing_server.access.recipient import Grant
from sharing_server.api.context import event_of, exporting, grant_of, planning
from sharing_server.api.routes import EXPORT, Routes
from sharing_server.api.streaming import send
from sharing_server.api.table_routes import TABLE, VERSION_HEADER
from sharing_server.doors.content import Content
from sharing_server.doors.export.download import CONTENT_TYPES, Download, ExportQuery
from sharing_server.doors.sharing.query import integer
from sharing_server.errors import InvalidRequest

routes = Routes(EXPORT)

_CHUNK_BYTES = 1 << 20
_PARAMETERS = ("format", "columns", "limit", "version", "formulas")


@routes.add("GET", TABLE + "/export", action="export", admit=grant_of, limit=exporting)
async def export(request: web.Request, grant: Grant) -> web.StreamResponse:
    return await send_export(request, grant, _query(request))


async def send_export(request: web.Request, grant: Grant, query: ExportQuery) -> web.StreamResponse:
    """Sends a table's rows as one file. The caller holds a place from `exporting`."""
    event = event_of(request)
    async with planning(request, grant) as table:
        download = await Download.plan(table, query)
    event.first_version = event.last_version = download.scan.version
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
    if request.version < HttpVersion11 or query.format == "xlsx":
        content = await download.whole()
        response.content_length, chunks = content.size, _read(content)
    else:
        chunks = download.chunks()

    async def counted() -> AsyncIterator[bytes]:
        event.files, event.bytes, event.is_download = 1, 0, True
        async with aclosing(chunks):
            async for chunk in chunks:
                event.bytes += len(chunk)
                yield chunk

    return await send(request, response, counted())


def _query(request: web.Request) -> ExportQuery:
    fields = request.query
    if unknown := fields.keys() - set(_PARAMETERS):
        raise InvalidRequest(
            f"A download takes {', '.join(_PARAMETERS)}, and not {min(unknown)[:99]}."
        )
    if (formulas := fields.get("formulas", "guard").lower()) not in ("guard", "keep"):
        raise InvalidRequest("formulas must be guard or keep.")
    return ExportQuery(
        fields.get("format", "csv").lower(),
        fields.getall("columns", []),
        integer(fields, "limit"),
        integer(fields, "version"),
        formulas == "guard",
    )


async def _read(content: Content) -> AsyncGenerator[bytes, None]:
    for start in range(0, content.size, _CHUNK_BYTES):
        yield await content.read(start, min(start + _CHUNK_BYTES, content.size))
