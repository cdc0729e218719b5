"""Makes one copy: fetches the source and its vectors, writes the copy, and publishes it."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.delta.actions.keys import FOREIGN_MARK, foreign_prefix, name_of
from sharing_server.delta.parquet.ranged_reads import open_columns
from sharing_server.errors import BrokenTable
from sharing_server.policy.confinement import require_outside_logs
from sharing_server.rewrite.copying import can_stay, could_stay, write_copy
from sharing_server.rewrite.faults import explained
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.rewrite.store import CopyStore
from sharing_server.rewrite.tasks import Copy, CopyTask
from sharing_server.rows.faults import decoding
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.storage.local import LocalFolder
from sharing_server.turns import turn

Sources = Sequence[Folder]
"""A table's own folder, and then its auxiliary ones."""

_PIECE_BYTES = 8 << 20
_NO_ROWS = Copy(None, 0, 0, None)


async def make_copy(task: CopyTask, sources: Sources, store: CopyStore, scratch: Path) -> Copy:
    marked = await _rows(task.without, sources)
    if task.is_difference:
        marked = await _rows(task.only, sources) - marked
        if not marked:
            return await store.publish(task.id, None, _NO_ROWS)
    folder, file = await _find(task.key, sources)
    with explained(file.name):
        if could_stay(task):
            with decoding():
                reader, _ = await open_columns(folder, file, lambda path: False)
            if can_stay(task, reader.schema_arrow):
                original = Copy(None, file.size, reader.metadata.num_rows, None)
                return await store.publish(task.id, None, original)
        scratch.mkdir(parents=True, exist_ok=True)
        # Scratch files have no names, so that not even SIGKILL leaves them behind.
        with tempfile.TemporaryFile(dir=scratch) as target:
            async with _fetched(folder, file, scratch) as source:
                await _in_threads(write_copy(task, marked, source, target))
            about = await asyncio.to_thread(_described, task, target)
            return await store.publish(task.id, target if about.rows else None, about)


async def try_copy(task: CopyTask, sources: Sources, scratch: Path) -> None:
    """Raises whatever making a snapshot's copy would, but keeps nothing."""
    marked, (folder, file) = await _rows(task.without, sources), await _find(task.key, sources)
    with explained(file.name), open(os.devnull, "wb") as nowhere:
        async with _fetched(folder, file, scratch) as source:
            await _in_threads(write_copy(task, marked, source, nowhere))


async def _in_threads(steps: Iterator[None]) -> None:
    def step() -> bool | None:
        with turn():
            return next(steps, True)

    while await asyncio.to_thread(step) is None:
        pass


@asynccontextmanager
async def _fetched(folder: Folder, file: FileInfo, scratch: Path) -> AsyncIterator[BinaryIO]:
    if folder.location.is_local:
        with LocalFolder(folder.location).open(file) as original:
            yield original
        await folder.read(file, 0, 0)  # Fails if the file has changed meanwhile.
        return
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as download:
        for start in range(0, file.size, _PIECE_BYTES):
            piece = await folder.read(file, start, min(start + _PIECE_BYTES, file.size))
            await asyncio.to_thread(download.write, piece)
        yield download


def _described(task: CopyTask, target: BinaryIO) -> Copy:
    size, footer = target.tell(), pq.read_metadata(target)
    target.seek(0)
    if not footer.num_rows:
        return _NO_ROWS
    return Copy(None, size, footer.num_rows, statistics_of(footer, task.spec.configuration.schema))


async def _rows(vector: DeletionVector | None, sources: Sources) -> BitMap64:
    if vector is None:
        return BitMap64()
    if vector.dv_key is None:
        return vector.inline_rows()
    return await vector.stored_rows(*await _find(vector.dv_key, sources))


async def _find(key: str, sources: Sources) -> tuple[Folder, FileInfo]:
    """The folder and file of a key, which the scan has confined to the declared locations."""
    folder = sources[0]
    if FOREIGN_MARK in key:
        folder = next(each for each in sources if key.startswith(foreign_prefix(each.location)))
        key = key.removeprefix(foreign_prefix(folder.location))
    require_outside_logs(folder.location, name_of(key))
    if (file := await folder.stat(name_of(key))) is None:
        raise BrokenTable(
            "A file of this table is gone, most likely vacuumed. Read a later version.",
            detail=str(folder.location / name_of(key)),
        )
    return folder, file
