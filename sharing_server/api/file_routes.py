"""Serves the files of local and proxied tables, under the URLs of scan/served_urls.py."""

from collections.abc import AsyncIterator

from aiohttp import web

from sharing_server.api.context import admitted, event_of, state_of
from sharing_server.api.direct_sending import can_send_directly, send_directly
from sharing_server.api.streaming import replying, send
from sharing_server.delta.actions.keys import name_of
from sharing_server.scan.served_urls import served_file, verify_served_url
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.storage.local import LocalFolder
from sharing_server.telemetry.audit import Event

routes = web.RouteTableDef()

# Readers ask for the rest of a file and hang up early, so reads start small.
_FIRST_READ_BYTES = 256 * 1024
_LARGEST_READ_BYTES = 2 * 1024 * 1024
_SEGMENTS_BEFORE_PATH = 6


@routes.get(r"/files/{share:[^/]+}/{schema:[^/]+}/{table:[^/]+}/{root:\d+}/{path:[\s\S]+}")
async def download(request: web.Request) -> web.StreamResponse:
    state = state_of(request)
    route = request.rel_url.raw_path.removeprefix(state.settings.endpoint)
    name = name_of(route.split("/", _SEGMENTS_BEFORE_PATH)[-1])
    copies = state.rewriter.location if state.rewriter else None
    grant, root = await verify_served_url(
        state.keyring, state.authenticator, copies, request.match_info, name, request.query
    )
    admitted(request, grant.recipient)
    folder, file = await served_file(state.tables, root, name)
    response = web.StreamResponse(headers={"Accept-Ranges": "bytes", "Cache-Control": "private"})
    response.content_type = "application/octet-stream"
    start, end = 0, file.size
    if (wanted := _range(request)) is not None:
        start, end, _ = wanted.indices(file.size)
        if start >= end:
            return web.Response(status=416, headers={"Content-Range": f"bytes */{file.size}"})
        # Spark insists on 206 even when its range is the whole file.
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
    response.content_length = end - start
    if request.method == "HEAD":
        return response
    event = event_of(request)
    async with state.recipient_limits.of(grant.recipient.name).downloads.place():
        event.files = 1
        is_long = end - start > _FIRST_READ_BYTES
        if is_long and folder.location.is_local and can_send_directly(request):
            local = LocalFolder(folder.location)
            return await _send_local(request, response, local, file, range(start, end))
        return await send(request, response, _read(folder, file, start, end, event))


def _range(request: web.Request) -> slice | None:
    """The bytes asked for. None also for a Range with several parts, which HTTP lets us ignore."""
    try:
        return request.http_range if "Range" in request.headers else None
    except ValueError:
        return None


async def _send_local(
    request: web.Request,
    response: web.StreamResponse,
    folder: LocalFolder,
    file: FileInfo,
    span: range,
) -> web.StreamResponse:
    with folder.open(file) as stream:
        try:
            async with replying(request, response):
                await send_directly(request, stream, span.start, span[-1])
                # Reading the last byte apart proves that the file has not changed meanwhile.
                await response.write(await folder.read(file, span[-1], span.stop))
                stream.seek(span.stop)
        finally:
            event_of(request).bytes = max(0, stream.tell() - span.start)
    return response


async def _read(
    folder: Folder, file: FileInfo, start: int, end: int, event: Event
) -> AsyncIterator[bytes]:
    size, event.bytes = _FIRST_READ_BYTES, 0
    while start < end:
        chunk = await folder.read(file, start, min(start + size, end))
        event.bytes += len(chunk)
        yield chunk
        start, size = start + size, min(2 * size, _LARGEST_READ_BYTES)
