"""Gets at the files that a scan has named, for reading their rows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pyroaring import BitMap64

from sharing_server import memory, threads
from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.delta.actions.keys import (
    FOREIGN_MARK,
    foreign_prefix,
    name_of,
    require_outside_logs,
)
from sharing_server.errors import BrokenTable
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.storage.chunks import STREAMING_BYTES, chunks_of
from sharing_server.storage.folder import FileInfo, Folder, StoredFile
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.scratch import scratch_file, write_sparing_the_disk

TableFolders = Sequence[Folder]
"""A table's own folder, and then its auxiliary ones."""

_TAIL_BYTES = 1 << 20


class FileGone(BrokenTable):
    """A file that the log names is no longer in the store."""

    def __init__(self, place: str) -> None:
        message = "A file of this table is gone, most likely vacuumed. Read a later version."
        super().__init__(message, detail=place)


async def find(key: str, sources: TableFolders) -> tuple[Folder, FileInfo]:
    """Finds a key's folder and file. The scan has confined the key to the declared locations."""
    folder = sources[0]
    if FOREIGN_MARK in key:
        folder = next(each for each in sources if key.startswith(foreign_prefix(each.location)))
        key = key.removeprefix(foreign_prefix(folder.location))
    require_outside_logs(folder.location, name_of(key))
    if (file := await folder.stat(name_of(key))) is None:
        raise FileGone(str(folder.location / name_of(key)))
    return folder, file


async def marked_rows(vector: DeletionVector | None, sources: TableFolders) -> BitMap64:
    """Reads the rows that a deletion vector marks, or none if there is no vector."""
    if vector is None:
        return BitMap64()
    if vector.dv_key is None:
        return vector.inline_rows()
    return await vector.stored_rows(*await find(vector.dv_key, sources))


@dataclass
class RangeOnDisk:
    """A file on this machine's disk that has one range of a stored file at a time, in its place."""

    source: BinaryIO
    _stored: StoredFile
    _held: range = range(0)

    async def move_to(self, span: range) -> None:
        """Fetches a range in place of the one before, unless it is here. A local file is whole."""
        folder, file = self._stored
        span = range(span.start, min(span.stop, file.size))
        if (
            folder.location.is_local
            or self._held.start <= span.start < span.stop <= self._held.stop
        ):
            return
        await threads.blocking(self._emptied, span.start)
        self._held = span
        chunks = chunks_of(self._stored, span)
        async with memory.BUDGET.holding(min(len(span), STREAMING_BYTES)) as share:
            while True:
                async with share.waiting():
                    if (chunk := await anext(chunks, None)) is None:
                        return
                    await threads.blocking(write_sparing_the_disk, self.source, chunk)
                    del chunk

    async def move_to_footer(self) -> None:
        size = self._stored.file.size
        await self.move_to(range(max(0, size - _TAIL_BYTES), size))
        self.source.seek(max(0, size - 8))
        needed = 8 + int.from_bytes(self.source.read(4), "little")
        if _TAIL_BYTES < needed <= size:
            await self.move_to(range(size - needed, size))

    def _emptied(self, position: int) -> None:
        self.source.truncate(0)
        self.source.truncate(self._stored.file.size)
        self.source.seek(position)


@asynccontextmanager
async def ranges_of(folder: Folder, file: FileInfo, scratch: Path) -> AsyncIterator[RangeOnDisk]:
    """Opens a file for reading it a range at a time. If it is remote, that lies under `scratch`."""
    if folder.location.is_local:
        with LocalFolder(folder.location).open(file) as original:
            yield RangeOnDisk(original, StoredFile(folder, file))
        await folder.read(file, 0, 0)  # Fails if the file has changed meanwhile.
        return
    # Closing the download writes too, so faults are reported around that.
    with reporting_file_faults(file.name), scratch_file(scratch) as download:
        yield RangeOnDisk(download, StoredFile(folder, file))


@asynccontextmanager
async def fetched(folder: Folder, file: FileInfo, scratch: Path) -> AsyncIterator[BinaryIO]:
    """Opens a file on this machine's disk, after downloading it to `scratch` if it is remote."""
    async with ranges_of(folder, file, scratch) as local:
        await local.move_to(range(file.size))
        yield local.source
