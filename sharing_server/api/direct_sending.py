"""Has the kernel copy a local file to a connection. uvloop has no sendfile of its own."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO

from aiohttp import web

from sharing_server.api.context import site_of

# A thread sleeps for as long as its reader does, so recipients must never queue for one.
# limits.downloads is what bounds their number.
_threads = ThreadPoolExecutor(max_workers=65_536, thread_name_prefix="downloads")


def can_send_directly(request: web.Request) -> bool:
    return request.get_extra_info("sslcontext") is None


async def send_directly(request: web.Request, file: BinaryIO, start: int, end: int) -> None:
    """The reply must have been prepared. The file's position tells how far it got."""
    transport = request.transport
    while transport and transport.get_write_buffer_size():  # The headers go first.
        await asyncio.sleep(0.001)
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    with transport.get_extra_info("socket").dup() as connection:
        connection.settimeout(site_of(request).settings.limits.stalled_seconds)
        loop = asyncio.get_running_loop()
        sending = loop.run_in_executor(_threads, connection.sendfile, file, start, end - start)
        try:
            await asyncio.shield(sending)
        except BaseException:
            # The thread has to let go of both descriptors before they can be closed and reused.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            with suppress(OSError):
                await sending
            raise
