"""Gets at the files that a scan has named, for reading their rows."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from pyroaring import BitMap64

from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.delta.actions.keys import FOREIGN_MARK, foreign_prefix, name_of
from sharing_server.errors import BrokenTable
from sharing_server.policy.confinement import require_outside_logs
from sharing_server.rewrite.faults import explained
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.storage.local import LocalFolder
from sharing_server.turns import turn

T = TypeVar("T")
Sources = Sequence[Folder]
"""A table's own folder, and then its auxiliary ones."""

_PIECE_BYTES = 8 << 20


class FileGone(BrokenTable):
    """A file that the log names is no longer in the store."""

    def __init__(self, place: str) -> None:
        message = "A file of this table is gone, most likely vacuumed. Read a later version."
        super().__init__(message, detail=place)


async def find(key: str, sources: Sources) -> tuple[Folder, FileInfo]:
    """The folder and file of a key, which the scan has confined to the declared locations."""
    folder = sources[0]
    if FOREIGN_MARK in key:
        folder = next(each for each in sources if key.startswith(foreign_prefix(each.location)))
        key = key.removeprefix(foreign_prefix(folder.location))
    require_outside_logs(folder.location, name_of(key))
    if (file := await folder.stat(name_of(key))) is None:
        raise FileGone(str(folder.location / name_of(key)))
    return folder, file


async def marked_rows(vector: DeletionVector | None, sources: Sources) -> BitMap64:
    if vector is None:
        return BitMap64()
    if vector.dv_key is None:
        return vector.inline_rows()
    return await vector.stored_rows(*await find(vector.dv_key, sources))


@asynccontextmanager
async def fetched(folder: Folder, file: FileInfo, scratch: Path) -> AsyncIterator[BinaryIO]:
    """The file on this machine's disk."""
    if folder.location.is_local:
        with LocalFolder(folder.location).open(file) as original:
            yield original
        await folder.read(file, 0, 0)  # Fails if the file has changed meanwhile.
        return
    with explained(file.name), scratch_file(scratch) as download:  # Closing it writes, too.
        for start in range(0, file.size, _PIECE_BYTES):
            piece = await folder.read(file, start, min(start + _PIECE_BYTES, file.size))
            await asyncio.to_thread(download.write, piece)
        yield download


def scratch_file(folder: Path) -> BinaryIO:
    """A file without a name, so that not even SIGKILL leaves it behind."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


async def in_threads(steps: Iterator[T]) -> AsyncIterator[T]:
    """Takes each blocking step in a thread, as one turn."""

    def step() -> list[T]:
        with turn():
            return next(([item] for item in steps), [])

    while found := await asyncio.to_thread(step):
        yield found[0]
