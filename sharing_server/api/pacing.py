"""Hands a reply's chunks to its reader in small pieces, and frees their memory if it stops reading.

The connection then holds one piece. The rest is read again later, or waits on disk.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO

from sharing_server import threads
from sharing_server.access.limits import waiting_for_a_store
from sharing_server.concurrency import abandon
from sharing_server.errors import FileChanged
from sharing_server.memory import MemoryShare
from sharing_server.storage.chunks import Chunk
from sharing_server.storage.scratch import scratch_file, write_sparing_the_disk

_PIECE_BYTES = 128 << 10


class _ReadAhead:
    """The rest of one chunk, and the next, which is under way while this one is sent."""

    def __init__(self, chunks: AsyncIterator[Chunk]) -> None:
        self.rest = memoryview(b"")
        self._chunks = chunks
        self._following: asyncio.Future[Chunk | None] | None = None

    async def advance(self, *, ahead: bool = True) -> bool:
        """Makes the next chunk the `rest`, if there is one. Nothing is read past an empty one."""
        following, self._following = self._following, None
        chunk = await (following or anext(self._chunks, None))
        self.rest = memoryview(chunk or b"")
        if chunk and ahead:
            self._following = asyncio.ensure_future(anext(self._chunks, None))
            await asyncio.sleep(0)  # It gets under way before this one is written.
        return chunk is not None

    def piece(self) -> bytes:
        """Takes a piece off the rest. It is a copy, so that it keeps no chunk in memory."""
        piece, rest = bytes(self.rest[:_PIECE_BYTES]), self.rest[_PIECE_BYTES:]
        self.rest = rest or memoryview(b"")
        return piece

    def drop(self) -> None:
        abandon(self._following)
        self._following, self.rest = None, memoryview(b"")


async def paced_file(
    chunks_from: Callable[[int], AsyncIterator[Chunk]], span: range, share: MemoryShare
) -> AsyncGenerator[bytes, None]:
    """Yields a range of a file. `chunks_from` reads it from a position to the range's end."""
    position, ahead = span.start, None

    async def set_aside() -> None:
        nonlocal ahead
        if ahead:
            ahead.drop()
        ahead = None

    try:
        while position < span.stop:
            await share.take()
            ahead = ahead or _ReadAhead(chunks_from(position))
            if not ahead.rest:
                with waiting_for_a_store():
                    async with share.waiting():
                        if not await ahead.advance():
                            raise FileChanged("a file that ended early")
            piece = ahead.piece()
            position += len(piece)
            async with share.waiting_for_the_reader(set_aside):
                yield piece
    finally:
        await set_aside()


async def paced_stream(
    chunks: AsyncIterator[Chunk], share: MemoryShare, scratch: Path
) -> AsyncGenerator[bytes, None]:
    """Yields chunks that cannot be made twice.

    Their maker takes the share before it works, and yields an empty chunk wherever it holds no
    memory. For a reader that has stopped, it is run up to the next such point.
    """
    ahead = _ReadAhead(chunks)
    spool: BinaryIO | None = None

    async def set_aside() -> None:
        nonlocal spool
        spool = scratch_file(scratch)
        while True:
            await threads.blocking(write_sparing_the_disk, spool, ahead.rest)
            if not await ahead.advance(ahead=False) or not ahead.rest:
                break
        await threads.blocking(spool.seek, 0)

    try:
        while ahead.rest or await ahead.advance():
            if not ahead.rest:
                share.give_back()
                continue
            async with share.waiting_for_the_reader(set_aside):
                yield ahead.piece()
            if spool:
                while piece := await threads.blocking(spool.read, _PIECE_BYTES):
                    yield piece
                spool.close()
                spool = None
    finally:
        ahead.drop()
        if spool:
            spool.close()
