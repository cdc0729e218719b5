"""Sends a file or a range of it, as part of a recipient's downloads."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from functools import partial

from aiohttp import web

from sharing_server import memory
from sharing_server.api.context import event_of, limits_of
from sharing_server.api.direct_sending import can_send_directly, send_directly
from sharing_server.api.pacing import paced_file
from sharing_server.api.streaming import replying, send
from sharing_server.database.tables import row_id
from sharing_server.doors.content import Content
from sharing_server.doors.extended_file import ExtendedFile
from sharing_server.storage.chunks import (
    FIRST_READ_BYTES,
    STREAMING_BYTES,
    Chunk,
    chunks_of,
    growing_chunks,
)
from sharing_server.storage.folder import FileInfo, StoredFile
from sharing_server.storage.local import LocalFolder
from sharing_server.telemetry.audit import Event
from sharing_server.telemetry.readings import Charge

_LEAST_RESUMED_BYTES = 256 << 10

_Sendable = StoredFile | Content | ExtendedFile


async def send_file(
    request: web.Request,
    source: _Sendable,
    headers: Mapping[str, str] | None = None,
    *,
    wanted: slice | None = None,
    past_the_end: bytes = b"",
    is_billed: bool = False,
) -> web.StreamResponse:
    """Sends the range that is `wanted`, or else the request's. `past_the_end` is a 416's body.

    It `is_billed` unless the file has been billed already, when its URL was handed out.
    """
    size = source.file.size if isinstance(source, StoredFile) else source.size
    usual = {
        "Accept-Ranges": "bytes",
        "Cache-Control": "private",
        "Content-Type": "application/octet-stream",
    }
    response = web.StreamResponse(headers={**usual, **(headers or {})})
    start, end = 0, size
    if (wanted := wanted or _range(request)) is not None:
        start, end, _ = wanted.indices(size)
        if start >= end:
            return web.Response(
                status=416, body=past_the_end, headers={"Content-Range": f"bytes */{size}"}
            )
        # Spark insists on 206 even when its range is the whole file.
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    response.content_length = end - start
    if request.method == "HEAD":
        return response
    event = event_of(request)
    async with limits_of(request).downloads.place_for(event.granted):
        event.files, event.is_download = 1, True
        try:
            return await _send_span(request, response, source, range(start, end))
        finally:
            if is_billed:
                # A client that resumes a transfer asks for the same end, from a later start.
                key, is_finished = f"{request.path} {end}", event.bytes == end - start
                bill_transfer(event, key, start, is_finished=is_finished)


async def _send_span(
    request: web.Request, response: web.StreamResponse, source: _Sendable, span: range
) -> web.StreamResponse:
    is_long = len(span) > FIRST_READ_BYTES
    if is_long and isinstance(source, StoredFile) and can_send_directly(request):
        folder, file = source
        if folder.location.is_local:
            local = LocalFolder(folder.location)
            return await _send_local(request, response, local, file, span)
    return await send(request, response, counted(pieces_of(source, span), event_of(request)))


def bill_transfer(event: Event, key: str, start: int, *, is_finished: bool) -> None:
    """Bills the bytes that were sent. Those of a transfer that broke off count towards its retry.

    A short one is billed whole or not at all, which spares the database a row for each.
    """
    sent = event.bytes or 0
    if sent >= _LEAST_RESUMED_BYTES:
        event.charges = [
            Charge(row_id(key), start, start + sent, "finished" if is_finished else "broken")
        ]
    elif is_finished:
        event.charges = [Charge(None, 0, sent)]


async def pieces_of(source: _Sendable, span: range) -> AsyncGenerator[bytes, None]:
    """Yields a range of a file at its reader's pace, within the memory budget."""

    def chunks_from(start: int) -> AsyncIterator[Chunk]:
        if not isinstance(source, StoredFile):
            return growing_chunks(source.read, range(start, span.stop))
        folder, file = source
        # A reader that names the end of a range wants all of it.
        is_wanted_whole = len(span) > FIRST_READ_BYTES and span.stop < file.size
        if is_wanted_whole and start == span.start:
            return chunks_of(source, span)
        return growing_chunks(partial(folder.read, file), range(start, span.stop))

    async with (
        memory.BUDGET.claim(min(len(span), STREAMING_BYTES)) as share,
        aclosing(paced_file(chunks_from, span, share)) as pieces,
    ):
        async for piece in pieces:
            yield piece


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


async def counted(chunks: AsyncGenerator[bytes, None], event: Event) -> AsyncGenerator[bytes, None]:
    """Yields a download's chunks, and counts them for the audit log."""
    event.files, event.bytes, event.is_download = 1, 0, True
    async with aclosing(chunks):
        async for chunk in chunks:
            event.bytes += len(chunk)
            yield chunk
