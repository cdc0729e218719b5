"""Reads a range of a file in chunks of bounded size."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from sharing_server.storage.cloud import CloudFolder
from sharing_server.storage.folder import StoredFile

Chunk = bytes | memoryview

FIRST_READ_BYTES = 256 << 10
_LARGEST_READ_BYTES = 2 << 20
STREAMING_BYTES = 3 * _LARGEST_READ_BYTES
"""The memory to allow for passing a file's chunks on."""


def chunks_of(stored: StoredFile, span: range) -> AsyncIterator[Chunk]:
    """Yields a range that is wanted whole. From a cloud, that takes one request."""
    folder, file = stored
    if span and isinstance(folder, CloudFolder):
        return folder.stream(file, span.start, span.stop)
    return growing_chunks(partial(folder.read, file), span)


async def growing_chunks(
    read: Callable[[int, int], Awaitable[bytes]], span: range
) -> AsyncIterator[bytes]:
    """Yields a range in reads that start small, as readers ask for the rest and hang up early."""
    start, size = span.start, FIRST_READ_BYTES
    while start < span.stop:
        yield await read(start, min(start + size, span.stop))
        start, size = start + size, min(2 * size, _LARGEST_READ_BYTES)
