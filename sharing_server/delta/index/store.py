"""Finds the entry for some log files, or has it built, once for all workers."""

import asyncio
import logging
import os
import shutil
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch, Summary
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.index.disk import IndexDisk, use_of
from sharing_server.delta.index.footers import FooterIndex
from sharing_server.delta.index.segment import Segment
from sharing_server.storage.folder import FileInfo
from sharing_server.storage.location import Location

logger = logging.getLogger(__name__)

_MANIFEST = "manifest"
_FOOTERS = "footers-"
_LOCK_POLL_SECONDS = 0.05


def identity_of(file: FileInfo) -> str:
    """Gives a text that changes whenever the file does."""
    return ascii((file.name, file.size, file.modified_ms, file.tag, file.changed_ns))


def _name_of(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class IndexedFiles:
    """The log files that an entry is made from. They name it, so it cannot be out of date."""

    table: Location
    files: Sequence[FileInfo]
    context: str = ""
    """Whatever else the entry's content depends on."""

    @property
    def names(self) -> tuple[str, str]:
        """The names of the table's folder in the index, and of the entry's folder within it."""
        files = [identity_of(each) for each in self.files]
        return _name_of(str(self.table)), _name_of((files, self.context))


@dataclass(frozen=True)
class IndexEntry:
    """The file actions of some log files, in their order, and what else those say."""

    batches: list[FileBatch]
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Draft:
    """The place for an entry's batches as they are decoded. By default they stay in memory."""

    disk: IndexDisk | None = None
    folder: Path | None = None

    def keep(self, batch: FileBatch) -> FileBatch:
        """Writes a batch to the draft's disk, if it has one, and gives the batch to use. Blocks."""
        return Segment.write(self.disk, self.folder, batch) if self.disk else batch


class Index:
    """The entries under one folder. Without a folder or any bytes to use, it keeps nothing."""

    def __init__(self, root: Path | None = None, max_bytes: int = 0) -> None:
        self._root = root
        self._disk = IndexDisk(root, max_bytes) if root and max_bytes else None

    def spilled(self, batch: FileBatch) -> FileBatch:
        """Moves a batch that has no lasting identity out of memory. Blocks."""
        return Draft(self._disk).keep(batch)

    def footers(self, table: Location, question: object) -> FooterIndex:
        """Opens the answers to one question about a table's data files. Its `repr` names them."""
        names = _name_of(str(table)), _FOOTERS + _name_of(question)
        return FooterIndex(self._disk, self._disk.folder(*names) if self._disk else None)

    def has(self, sources: IndexedFiles) -> bool:
        return bool(self._disk and os.path.exists(self._disk.folder(*sources.names) / _MANIFEST))

    async def discard(self, entry: IndexEntry) -> None:
        """Deletes an entry that rests on further files, such as sidecars, which have changed."""
        for batch in entry.batches:
            if self._disk and isinstance(batch, Segment) and batch.path:
                await threads.blocking(self._disk.discard, batch.path)

    def purge(self, table: Location, live: FileSet, since: float) -> tuple[int, int]:
        """Deletes each of a table's entries that tells of any file but the live ones. Blocks.

        Gives how many those were, and their bytes. Those built since a time do not count.
        """
        if self._root is None:
            return 0, 0
        disk = self._disk or IndexDisk(self._root, 0)  # It may have been switched off since.
        whole = {p.batch.path for p in live if isinstance(p.batch, Segment) and p.mask is None}
        entries = size = 0
        for folder in self._root.glob(f"*/{_name_of(str(table))}/*/"):
            if folder.name.startswith(_FOOTERS):  # These hold no name and no value.
                continue
            entry = _opened(disk, folder)
            paths = {b.path for b in entry.batches if isinstance(b, Segment)} if entry else None
            if not paths or not paths <= whole or any(folder.glob("*.tmp")):
                if not entry or (folder / _MANIFEST).stat().st_mtime < since:
                    entries, size = entries + 1, size + use_of(folder)[1]
                shutil.rmtree(folder)
        return entries, size

    async def entry(
        self, sources: IndexedFiles, build: Callable[[Draft], Awaitable[IndexEntry]]
    ) -> IndexEntry:
        """Opens the entry for some log files, or builds it, or waits for the worker that does."""
        if (disk := self._disk) is None:
            return await build(Draft())
        folder = disk.folder(*sources.names)
        while not (entry := await threads.blocking(_opened, disk, folder)):
            try:
                lock = await threads.blocking(_claimed, disk, folder)
            except Timeout:  # Another worker is building it.
                await asyncio.sleep(_LOCK_POLL_SECONDS)
                continue
            except OSError as error:
                disk.report(error)
                return await build(Draft())
            try:
                return await _built(disk, folder, build)
            finally:
                lock.release()
        return entry


def _claimed(disk: IndexDisk, folder: Path) -> FileLock:
    """Locks an entry's folder, or raises Timeout. The lock is freed if this process is killed."""
    disk.create(folder)
    lock = FileLock(folder / "lock", thread_local=False, preserve_lock_file=True)
    lock.acquire(timeout=0)
    return lock


async def _built(
    disk: IndexDisk, folder: Path, build: Callable[[Draft], Awaitable[IndexEntry]]
) -> IndexEntry:
    if entry := await threads.blocking(_opened, disk, folder):  # Finished just before the claim.
        return entry
    if os.path.exists(folder / _MANIFEST):
        logger.warning("The index in %s is damaged, and is being rebuilt.", folder)
    await threads.blocking(_empty_folder, folder)
    try:
        entry = await build(Draft(disk, folder))
    except Exception:
        await threads.blocking(shutil.rmtree, folder, ignore_errors=True)
        raise
    await threads.blocking(_publish, disk, folder, entry)
    return entry


def _empty_folder(folder: Path) -> None:
    """Deletes what is damaged, or was left by a builder that was killed."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.name != "lock":
                path.unlink()


def _publish(disk: IndexDisk, folder: Path, entry: IndexEntry) -> None:
    """Writes the manifest that completes an entry, but only if every batch is on disk."""
    with disk.optional():
        paths = [batch.path if isinstance(batch, Segment) else None for batch in entry.batches]
        segments = [
            (path.name, path.stat().st_size, astuple(batch.summary))
            for path, batch in zip(paths, entry.batches, strict=True)
            if path
        ]
        if len(segments) == len(paths):
            text = orjson.dumps({"segments": segments, "notes": entry.notes})
            draft = folder / "manifest.tmp"
            draft.write_bytes(b"%08x" % zlib.crc32(text) + text)
            draft.replace(folder / _MANIFEST)


def _opened(disk: IndexDisk, folder: Path) -> IndexEntry | None:
    """Opens an entry; None unless it is whole. A segment is checked when it is first read."""
    with suppress(OSError):
        content = (folder / _MANIFEST).read_bytes()
        if content[:8] != b"%08x" % zlib.crc32(content[8:]):
            return None
        manifest = orjson.loads(content[8:])
        if any((folder / name).stat().st_size != size for name, size, _ in manifest["segments"]):
            return None
        if any(folder / name in disk.discarded for name, _, _ in manifest["segments"]):
            return None
        with suppress(OSError):
            os.utime(folder)  # Entries that were used longest ago are the first to go.
        segments = manifest["segments"]
        batches = [Segment(disk, folder / name, Summary(*summary)) for name, _, summary in segments]
        return IndexEntry([*batches], manifest["notes"])
    return None
