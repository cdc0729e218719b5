"""Has the kernel copy a local file to a connection. uvloop has no sendfile of its own.

A few threads take turns at the copying, as it may wait for the disk. Waiting for a slow reader is
left to the event loop, so no download holds a thread for long, however many there are.
"""

import asyncio
import os
import select
import socket
import time
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from aiohttp import web

from sharing_server import threads
from sharing_server.api.context import state_of
from sharing_server.concurrency import shielded
from sharing_server.errors import FileChanged

_TURN_SECONDS = 0.02
_PATIENCE_MS = 2


def can_send_directly(request: web.Request) -> bool:
    return hasattr(os, "sendfile") and request.get_extra_info("sslcontext") is None


async def send_directly(request: web.Request, file: BinaryIO, start: int, end: int) -> None:
    """Sends part of a file after the reply's headers. The file's position tells how far it got."""
    transport = request.transport
    while transport and transport.get_write_buffer_size():  # The headers go first.
        await asyncio.sleep(0.001)
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    limits = state_of(request).settings.limits
    file.seek(start)
    with transport.get_extra_info("socket").dup() as connection:
        connection.setblocking(False)
        while file.tell() < end:
            async with asyncio.timeout(limits.stalled_seconds):
                await _writable(connection)
            send = partial(_send_for_a_turn, connection, file, end)
            turn = asyncio.create_task(threads.DOWNLOADS.run(send))
            try:
                await shielded(turn)
            finally:
                # The thread has to let go of both descriptors before they are closed and reused.
                with suppress(OSError):
                    await turn


async def _writable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(connection.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(connection.fileno())


def _send_for_a_turn(connection: socket.socket, file: BinaryIO, end: int) -> None:
    """Sends for as long as the reader keeps up, within one turn."""
    deadline, position, poller = time.monotonic() + _TURN_SECONDS, file.tell(), select.poll()
    poller.register(connection, select.POLLOUT)
    try:
        while position < end and time.monotonic() < deadline and poller.poll(_PATIENCE_MS):
            with suppress(BlockingIOError):
                sent = os.sendfile(connection.fileno(), file.fileno(), position, end - position)
                if not sent:
                    raise FileChanged(file.name)
                position += sent
    finally:
        file.seek(position)
