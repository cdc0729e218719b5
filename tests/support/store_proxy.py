"""A TCP proxy in front of a store, which counts requests and can delay or spoil the replies."""

import asyncio
import re
import threading
from collections import Counter, deque
from contextlib import suppress
from urllib.parse import urlsplit

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1\.1\r\n")


class StoreProxy:
    def __init__(self, endpoint, latency=0):
        self.latency = latency
        self.requests = Counter()
        self.heads = deque(maxlen=1000)
        self.fault = None
        """None, "drop", "truncate", "throttle", or "partition", which holds all bytes."""
        self._port = urlsplit(endpoint).port
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1"))
        self.endpoint = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def stop(self):
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, from_client, to_client):
        with suppress(OSError):
            from_store, to_store = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(self._up(from_client, to_store), self._down(from_store, to_client))
        to_client.close()

    async def _connected(self):
        while self.fault == "partition":
            await asyncio.sleep(0.05)

    async def _up(self, reader, writer):
        try:
            while data := await reader.read(1 << 16):
                if request := _REQUEST.match(data):
                    self.requests[
                        "LIST" if b"list-type" in request[2] else request[1].decode()
                    ] += 1
                    self.heads.append(data.partition(b"\r\n\r\n")[0].decode())
                    await asyncio.sleep(self.latency)
                await self._connected()
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()

    async def _down(self, reader, writer):
        try:
            while (data := await reader.read(1 << 20)) and self.fault != "drop":
                await self._connected()
                if self.fault == "truncate":
                    writer.write(data[: -len(data) // 4])
                    break
                while self.fault == "throttle" and len(data) > 200 and not writer.is_closing():
                    writer.write(data[:200])
                    data = data[200:]
                    await asyncio.sleep(0.005)
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()
