"""Finds slices in one table's packs, and makes the packs.

A presigned URL cannot be held to a range, so no key that leaves this module names a pack. A slice's
key is in `SLICES`, a place that only this server can read.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from sharing_server.cache import Cache
from sharing_server.delta.actions.keys import foreign_prefix
from sharing_server.errors import BrokenTable, FileChanged
from sharing_server.rewrite.making import rows_marked_for, work_through
from sharing_server.rewrite.pack_index import PackedSlice, PackIndex
from sharing_server.rewrite.pack_spec import PackMember
from sharing_server.rewrite.packing import write_pack
from sharing_server.rewrite.store import DIGEST_BYTES, CopyStore
from sharing_server.rewrite.tasks import NO_ROWS, Copy, CopyTask, stored_ids
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.table_files import TableFolders, fetched, find
from sharing_server.storage.folder import FileInfo
from sharing_server.storage.location import Location
from sharing_server.storage.scratch import scratch_file

SLICES = Location("slices", "", "")
"""The place of all slices, each as `STORE/PACK_ID-KEY-DIGESTS.parquet`."""

_PREFIX = foreign_prefix(SLICES)
_WORTH_A_SURVEY = 200
_SECONDS_TO_REPLACE = 0.25
_TAIL_BYTES = 256 << 10
_SORTING_BYTES = 64 << 20
_EXPANSION = 32
"""How much larger than a file its rows are taken to be at most, once they are decoded."""


@dataclass(frozen=True)
class Packs:
    """The packs in one table's folder of copies."""

    store: CopyStore
    indexes: Cache

    def recall(self, task: CopyTask) -> Copy | None:
        """Gives a task's slice if its pack's index is at hand, without any request."""
        pack = self.store.recall(task.pack_id) if task.pack_id else None
        index = self.indexes.peek((PackIndex, pack.key)) if pack else None
        return self._copy_in(index, task) if index else None

    async def find(self, task: CopyTask) -> Copy | None:
        """Gives a task's slice. None if there is no pack, or it has left the slice out."""
        index = await self.index(task.pack_id) if task.pack_id else None
        return self._copy_in(index, task) if index else None

    async def index(self, id: str) -> PackIndex | None:
        """Gives the index of a pack, or None if there is no such pack."""
        pack = self.store.recall(id) or await self.store.find(id)
        return await self._index_of(pack) if pack else None

    async def peek(self, id: str) -> PackIndex | None:
        """Gives what `index` does, but leaves any mark of pruning on the pack."""
        pack = self.store.recall(id) or await self.store.manifest(id)
        return await self._index_of(pack) if pack else None

    async def survey(self, tasks: Sequence[CopyTask]) -> None:
        """Looks for the copies and packs of some tasks all at once, if they are many."""
        if len({task.pack_id or task.id for task in tasks}) >= _WORTH_A_SURVEY:
            await self.store.survey([*stored_ids(tasks)])

    async def locate(self, id: str, key: str) -> tuple[FileInfo, PackedSlice] | None:
        """Finds the stored pack that has a key's slice, and the slice's place in it."""

        async def place_in(pack: Copy | None) -> tuple[FileInfo, PackedSlice] | None:
            if pack and (file := await self._stat(pack)):
                index = await self._index_of(pack)
                if index and (found := index.find(key)):
                    return file, found
            return None

        found = await place_in(self.store.recall(id)) or await place_in(await self.store.find(id))
        if found is None:
            await asyncio.sleep(_SECONDS_TO_REPLACE)  # It may be between two manifests.
        return found or await place_in(await self.store.find(id))

    async def make(
        self,
        task: CopyTask,
        members: Sequence[PackMember],
        sources: TableFolders,
        scratch: Path,
        *,
        replaces: bool = False,
    ) -> None:
        """Makes and publishes the pack of a task's original."""
        assert task.pack_id
        marked = await rows_marked_for(task, sources)
        folder, file = await find(task.key, sources)
        with reporting_file_faults(file.name), scratch_file(scratch) as target:
            async with fetched(folder, file, scratch) as source:
                steps = write_pack(
                    task, members, marked=marked, source=source, target=target, scratch=scratch
                )
                await work_through(steps, min(_SORTING_BYTES, _EXPANSION * file.size))
            about = Copy(None, target.tell(), 0, None)
            target.seek(0)
            await self.store.publish(
                task.pack_id, target, about, _digest_of(task), extension="pack", replaces=replaces
            )

    def _copy_in(self, index: PackIndex, task: CopyTask) -> Copy | None:
        assert task.spec.pack
        if (own := task.spec.pack.own) is None:
            return NO_ROWS
        if (found := index.find(own.key)) is None:
            return None
        if not found.rows:
            return NO_ROWS
        name = f"{task.pack_id}-{own.key}-{found.digest}{_digest_of(task).hex()}.parquet"
        key = f"{_PREFIX}{self.store.folder.location.name}/{name}"
        return Copy(key, found.size, found.rows, found.stats)

    async def _index_of(self, pack: Copy) -> PackIndex | None:
        async def load() -> PackIndex:
            if (file := await self._stat(pack)) is None:
                raise FileChanged(str(pack.key))
            tail = await self.store.folder.read(file, max(0, file.size - _TAIL_BYTES))
            try:
                if len(tail) < (size := PackIndex.size_in(tail)) <= file.size:
                    tail = await self.store.folder.read(file, file.size - size)
                return PackIndex.parse(tail[-size:])
            except ValueError as error:
                raise BrokenTable(
                    "One of this table's copies is corrupt. The provider must delete it.",
                    detail=f"{self.store.folder.location / file.name}: {error}",
                ) from None

        try:
            return await self.indexes.get((PackIndex, pack.key), load)
        except FileChanged:  # It has been removed since it was seen.
            return None

    async def _stat(self, pack: Copy) -> FileInfo | None:
        return await self.store.folder.stat(f"copies/{str(pack.key).rpartition('/')[2]}")


def is_a_slice(key: str) -> bool:
    return key.startswith(_PREFIX)


def _digest_of(task: CopyTask) -> bytes:
    return sha256(task.key.encode()).digest()[:DIGEST_BYTES]
