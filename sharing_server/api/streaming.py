"""Sends long replies in bounded chunks, at the pace of their reader."""

import io
import itertools
import logging
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial

from aiohttp import web

from sharing_server import memory, threads
from sharing_server.api.context import REQUEST_ID_HEADER, event_of, state_of
from sharing_server.api.failures import error_for_caller
from sharing_server.api.pacing import paced_stream
from sharing_server.doors.sharing.table_lines import error_line
from sharing_server.errors import SharingError
from sharing_server.memory import MemoryShare
from sharing_server.telemetry.audit import Event
from sharing_server.turns import turn

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 256 * 1024
_REPLY_BYTES = 8 << 20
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
    async with memory.BUDGET.claim(_REPLY_BYTES) as share:
        scratch = state_of(request).settings.state_dir
        pieces = paced_stream(_in_turns(chunks, is_quick, share), share, scratch)
        return await send(request, response, pieces, trailer=_BROKEN_LINE)


async def send(
    request: web.Request,
    response: web.StreamResponse,
    chunks: AsyncGenerator[bytes, None],
    trailer: bytes = b"",
) -> web.StreamResponse:
    """Streams chunks. A failure before the first is an error reply; after it, a cut connection."""
    async with aclosing(chunks):
        chunk = await anext(chunks, None)
        async with replying(request, response, trailer):
            while chunk is not None:
                await response.write(chunk)
                chunk = await anext(chunks, None)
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


async def _in_turns(
    chunks: Iterator[bytes], is_quick: bool, share: MemoryShare
) -> AsyncIterator[bytes]:
    """Makes chunks in threads, for `paced_stream`."""
    pool, ready = threads.REPLIES if is_quick else threads.SLOW_REPLIES, list[bytes]()

    def step(has_proved_long: bool) -> None:
        with turn() if has_proved_long and is_quick else nullcontext():
            ready.extend(itertools.islice(chunks, 1))

    for count in itertools.count():
        await share.take()
        await pool.run(partial(step, count > 1))
        if not ready:
            return
        yield ready.pop()
        if share.is_wanted:
            yield b""


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Joins small pieces, so that a short reply takes one turn."""
    held = io.BytesIO()

    def taken() -> bytes:
        chunk = held.getvalue()
        held.truncate(held.seek(0))
        return chunk

    for _ in map(held.write, pieces):  # No name holds a piece while the reader is waited for.
        if held.tell() >= _CHUNK_BYTES:
            yield taken()
    if held.tell():
        yield taken()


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
