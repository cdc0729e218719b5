"""A data file that a door serves with another end than it is stored with."""

from dataclasses import dataclass

from sharing_server.doors.content import Content
from sharing_server.scan.engines.files import EngineFile


@dataclass(frozen=True)
class ExtendedFile:
    """A stored file up to its footer, and then a new end."""

    original: EngineFile
    kept_bytes: int
    end: Content

    @property
    def modified_ms(self) -> int:
        return self.original.modified_ms

    @property
    def size(self) -> int:
        return self.kept_bytes + self.end.size

    async def read(self, start: int, end: int) -> bytes:
        (folder, file), kept = self.original.stored, self.kept_bytes
        old = await folder.read(file, start, min(end, kept)) if start < kept else b""
        new = await self.end.read(max(0, start - kept), end - kept) if end > kept else b""
        return old + new
