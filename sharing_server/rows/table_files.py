"""Gets at the files that a scan has named, for reading their rows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.scratch import scratch_file

TableFolders = Sequence[Folder]
"""A table's own folder, and then its auxiliary ones."""

_PIECE_BYTES = 8 << 20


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


@asynccontextmanager
async def fetched(folder: Folder, file: FileInfo, scratch: Path) -> AsyncIterator[BinaryIO]:
    """Opens a file on this machine's disk, after downloading it to `scratch` if it is remote."""
    if folder.location.is_local:
        with LocalFolder(folder.location).open(file) as original:
            yield original
        await folder.read(file, 0, 0)  # Fails if the file has changed meanwhile.
        return
    # Closing the download writes too, so faults are reported around that.
    with reporting_file_faults(file.name), scratch_file(scratch) as download:
        for start in range(0, file.size, _PIECE_BYTES):
            end = min(start + _PIECE_BYTES, file.size)
            async with memory.BUDGET.holding(end - start) as share:
                async with share.waiting():
                    piece = await folder.read(file, start, end)
                await threads.blocking(download.write, piece)
                del piece
        yield download
