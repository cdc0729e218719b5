"""Shows each slice of a pack as a file of its own, so that no reader can get past its ends."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sharing_server.rewrite.packs import SLICES, Packs
from sharing_server.storage.folder import FileInfo, StoredFile

_NAME = re.compile(r"([0-9a-f]{32})/([0-9a-f]{64})-([0-9a-f]{32})-([0-9a-f]{32})\.parquet")


@dataclass(frozen=True, slots=True)
class _SliceInfo(FileInfo):
    """A slice as a file. Its public fields tell nothing of the pack."""

    pack: StoredFile = field(compare=False, repr=False)
    offset: int = field(compare=False, repr=False)


class SliceFolder:
    """The `Folder` of all slices. It cannot be listed, and has no presigned URLs."""

    location = SLICES

    def __init__(self, packs_in: Callable[[str], Awaitable[Packs]]) -> None:
        self._packs_in = packs_in

    async def stat(self, name: str) -> FileInfo | None:
        if (parts := _NAME.fullmatch(name)) is None:
            return None
        store_name, id, key, digests = parts.groups()
        packs = await self._packs_in(store_name)
        if (found := await packs.locate(id, key)) is None:
            return None
        pack, entry = found
        if not (entry.size and digests.startswith(entry.digest)):
            return None  # The pack was made again, by a library that writes other bytes.
        stored = StoredFile(packs.store.folder, pack)
        return _SliceInfo(name, entry.size, 0, entry.digest, stored, entry.offset)

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        return []

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        assert isinstance(file, _SliceInfo)
        if not (span := range(file.offset, file.offset + file.size)[start:end]):
            return b""
        return await file.pack.folder.read(file.pack.file, span.start, span.stop)

    async def signer(self, lifetime_seconds: int) -> None:
        return None
