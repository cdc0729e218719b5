"""Sends a file or a range of it, as part of a recipient's downloads."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial

from aiohttp import web

from sharing_server.api.context import event_of, limits_of
from sharing_server.api.direct_sending import can_send_directly, send_directly
from sharing_server.api.streaming import Chunk, replying, send
from sharing_server.doors.content import Content
from sharing_server.storage.cloud import CloudFolder
from sharing_server.storage.folder import FileInfo, StoredFile
from sharing_server.storage.local import LocalFolder
from sharing_server.telemetry.audit import Event

# Readers ask for the rest of a file and hang up early, so such reads start small.
_FIRST_READ_BYTES = 256 * 1024
_LARGEST_READ_BYTES = 2 * 1024 * 1024


async def send_file(
    request: web.Request, source: StoredFile | Content, headers: Mapping[str, str] | None = None
) -> web.StreamResponse:
    size = source.size if isinstance(source, Content) else source.file.size
    usual = {
        "Accept-Ranges": "bytes",
        "Cache-Control": "private",
        "Content-Type": "application/octet-stream",
    }
    response = web.StreamResponse(headers={**usual, **(headers or {})})
    start, end = 0, size
    if (wanted := _range(request)) is not None:
        start, end, _ = wanted.indices(size)
        if start >= end:
            return web.Response(status=416, headers={"Content-Range": f"bytes */{size}"})
        # Spark insists on 206 even when its range is the whole file.
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    response.content_length = end - start
    if request.method == "HEAD":
        return response
    event = event_of(request)
    async with limits_of(request).downloads.place():
        event.files, event.is_download = 1, True
        span = range(start, end)
        if isinstance(source, Content):
            return await send(request, response, _counted(_read(source.read, span), event))
        folder, file = source
        is_long = len(span) > _FIRST_READ_BYTES
        if is_long and folder.location.is_local and can_send_directly(request):
            return await _send_local(request, response, LocalFolder(folder.location), file, span)
        # A reader that names the end of a range wants all of it.
        if is_long and end < size and isinstance(folder, CloudFolder):
            return await send(request, response, _counted(folder.stream(file, start, end), event))
        return await send(
            request, response, _counted(_read(partial(folder.read, file), span), event)
        )


def _range(request: web.Request) -> slice | None:
    """Gives the range of bytes that a request asks for, or None for the whole file.

    A Range with several parts gives None too, as HTTP lets us ignore it.
    """
    try:
        if request.headers.get("Range") == "bytes=-0":
            return slice(0, 0)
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


async def _read(read: Callable[[int, int], Awaitable[bytes]], span: range) -> AsyncIterator[bytes]:
    start, size = span.start, _FIRST_READ_BYTES
    while start < span.stop:
        yield await read(start, min(start + size, span.stop))
        start, size = start + size, min(2 * size, _LARGEST_READ_BYTES)


async def _counted(chunks: AsyncIterator[Chunk], event: Event) -> AsyncIterator[Chunk]:
    event.bytes = 0
    async for chunk in chunks:
        event.bytes += len(chunk)
        yield chunk
