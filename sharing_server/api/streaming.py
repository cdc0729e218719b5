"""Sends long replies in bounded chunks, at the pace of their reader."""

import asyncio
import itertools
import logging
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial

from aiohttp import web

from sharing_server import threads
from sharing_server.api.context import REQUEST_ID_HEADER, event_of
from sharing_server.api.failures import error_for_caller
from sharing_server.doors.sharing.table_lines import error_line
from sharing_server.errors import SharingError
from sharing_server.telemetry.audit import Event
from sharing_server.turns import turn

logger = logging.getLogger(__name__)

Chunk = bytes | memoryview

_CHUNK_BYTES = 256 * 1024
# Over HTTP/1.0, as from nginx by default, a dropped connection looks like the end of the reply.
# Half a line makes every client fail instead.
_BROKEN_LINE = b'\n{"the reply failed midway'


async def send_lines(
    request: web.Request,
    headers: dict[str, str],
    lines: Iterator[bytes],
    is_quick: bool,
    *,
    reports_failure: bool = False,
) -> web.StreamResponse:
    """Streams lines that are made in a thread. Those that are slow to make queue apart.

    `reports_failure` is for a client that looks for an error in the last line.
    """
    response = web.StreamResponse(headers=headers)
    response.headers["Content-Type"] = "application/x-ndjson; charset=utf-8"
    response.headers["Vary"] = "Accept-Encoding"
    chunks = _gathered(lines)
    if reports_failure:
        chunks = _ending_in_error(chunks, event_of(request), copy_context())
    if _accepts_gzip(request):
        response.headers["Content-Encoding"] = "gzip"
        chunks = _gzipped(chunks)
    steps = _in_turns(chunks) if is_quick else _apart(chunks)
    return await send(request, response, steps, trailer=_BROKEN_LINE)


async def send(
    request: web.Request,
    response: web.StreamResponse,
    chunks: AsyncIterator[Chunk],
    trailer: bytes = b"",
) -> web.StreamResponse:
    """Streams chunks. A failure before the first is an error reply; after it, a cut connection."""
    chunk, following = await anext(chunks, None), None
    try:
        async with replying(request, response, trailer):
            while chunk is not None:
                following = asyncio.ensure_future(anext(chunks, None))
                await asyncio.sleep(0)  # The next chunk gets under way before this one is written.
                await response.write(chunk)
                chunk = await following
    finally:
        if following and not following.cancel() and not following.cancelled():
            following.exception()  # Seen, or asyncio would log it.
    return response


@asynccontextmanager
async def replying(
    request: web.Request, response: web.StreamResponse, trailer: bytes = b""
) -> AsyncIterator[None]:
    """Sends the headers. From then on, a failure can only be told by cutting the connection."""
    event = event_of(request)
    response.headers[REQUEST_ID_HEADER] = event.request_id
    try:
        with suppress(ConnectionError):  # The first write then meets it too.
            await response.prepare(request)
        yield
        await response.write_eof()
    except Exception as error:
        event.is_complete = False
        if not isinstance(error, ConnectionError | TimeoutError):  # Spark hangs up to seek.
            _note_failure(event, error)
        with suppress(ConnectionError):
            await response.write(trailer)
        if request.transport:
            request.transport.close()


def _note_failure(event: Event, failure: Exception) -> SharingError:
    error, _ = error_for_caller(failure)
    event.is_complete, event.error_code = False, error.code
    logger.error("A reply failed midway: %s", failure)
    return error


def _ending_in_error(chunks: Iterator[bytes], event: Event, request: Context) -> Iterator[bytes]:
    yield from itertools.islice(chunks, 1)  # Until then, a failure can still be an error reply.
    try:
        yield from chunks
    except Exception as failure:
        error = request.run(_note_failure, event, failure)
        yield error_line(f"{error.message} (request {event.request_id})", error.status)


async def _in_turns(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    def step(has_proved_long: bool) -> bytes | None:
        with turn() if has_proved_long else nullcontext():
            return next(chunks, None)

    for count in itertools.count():
        if (chunk := await threads.REPLIES.run(partial(step, count > 1))) is None:
            return
        yield chunk


async def _apart(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await threads.SLOW_REPLIES.run(lambda: next(chunks, None))) is not None:
        yield chunk


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Joins small pieces, so that a short reply takes one turn."""
    held = b""
    for piece in pieces:
        held += piece
        if len(held) >= _CHUNK_BYTES:
            yield held
            held = b""
    if held:
        yield held


def _gzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    for chunk in chunks:
        yield compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH)
    yield compressor.flush()


def _accepts_gzip(request: web.Request) -> bool:
    for coding in request.headers.get("Accept-Encoding", "").lower().replace(" ", "").split(","):
        name, _, weight = coding.partition(";q=")
        if name == "gzip":
            return not weight or bool(weight.strip("0."))
    return False
