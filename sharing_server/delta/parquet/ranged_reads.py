"""Fetches only the wanted columns of a Parquet file, in parallel."""

import asyncio
import mmap
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.concurrency import all_of
from sharing_server.delta.parquet.opening import open_parquet
from sharing_server.storage.folder import FileInfo, Folder

_TAIL_BYTES = 1 << 20
_USUAL_FOOTER_BYTES = 64 << 10
_PIECE_BYTES = 4 << 20
_GAP_WORTH_READING = 64 << 10
_PARALLEL_PIECES = 8


async def read_footer(folder: Folder, file: FileInfo) -> pq.ParquetFile:
    """Opens nothing but a file's metadata, from as few bytes as will usually do."""
    tail = await folder.read(file, max(0, file.size - _USUAL_FOOTER_BYTES))
    if len(tail) < (needed := 8 + int.from_bytes(tail[-8:-4], "little")) <= file.size:
        tail = await folder.read(file, file.size - needed)
    return await threads.compute(open_parquet, pa.BufferReader(tail))


async def fetch_columns(
    folder: Folder, file: FileInfo, wanted: Callable[[str], bool], scratch: BinaryIO | None = None
) -> tuple[pa.BufferReader, dict[int, str]]:
    """Fetches the wanted columns into an image of the file, with holes for the others.

    Gives the image, and the wanted leaves by number. The image is kept in `scratch`, or else in
    memory, where holes take none.
    """
    if scratch:
        scratch.truncate(file.size)
    image = mmap.mmap(scratch.fileno() if scratch else -1, file.size)
    slots = asyncio.Semaphore(_PARALLEL_PIECES)

    def put(start: int, piece: bytes) -> None:
        if not scratch:
            image[start : start + len(piece)] = piece
            return
        while piece:  # Through the map, a full disk would kill the process.
            written = os.pwrite(scratch.fileno(), piece, start)
            start, piece = start + written, piece[written:]

    async def fetch(start: int, end: int) -> None:
        async with slots:
            await threads.blocking(put, start, await folder.read(file, start, end))

    fetched_from = max(0, file.size - _TAIL_BYTES)
    await fetch(fetched_from, file.size)
    footer_start = file.size - 8 - int.from_bytes(image[-8:-4], "little")
    if 0 <= footer_start < fetched_from:
        await fetch(footer_start, fetched_from)
        fetched_from = footer_start

    def plan() -> tuple[dict[int, str], list[tuple[int, int]]]:
        footer = pq.read_metadata(source)
        paths = enumerate(column.path for column in footer.schema)
        leaves = {index: path for index, path in paths if wanted(path)}
        return leaves, list(_pieces(footer, list(leaves), fetched_from))

    source = pa.BufferReader(pa.py_buffer(image))
    leaves, pieces = await threads.compute(plan)
    await all_of(fetch(start, end) for start, end in pieces)
    return source, leaves


def _pieces(metadata: pq.FileMetaData, leaves: list[int], limit: int) -> Iterator[tuple[int, int]]:
    chunks = (
        metadata.row_group(group).column(leaf)
        for group in range(metadata.num_row_groups)
        for leaf in leaves
    )
    spans: list[list[int]] = []
    for start, length in sorted((start_of_chunk(c), c.total_compressed_size) for c in chunks):
        if spans and start - spans[-1][1] <= _GAP_WORTH_READING:
            spans[-1][1] = max(spans[-1][1], start + length)
        else:
            spans.append([start, start + length])
    for start, end in spans:
        for position in range(start, min(end, limit), _PIECE_BYTES):
            yield position, min(position + _PIECE_BYTES, end, limit)


def start_of_chunk(chunk: pq.ColumnChunkMetaData) -> int:
    """Gives the position in its file of a column chunk's first page."""
    offsets = (chunk.dictionary_page_offset, chunk.data_page_offset)
    return min((int(offset) for offset in offsets if offset), default=0)
