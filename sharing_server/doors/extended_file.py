"""A data file that a door serves with another end than it is stored with."""

from dataclasses import dataclass

from sharing_server.doors.content import Content
from sharing_server.storage.folder import StoredFile


@dataclass(frozen=True)
class ExtendedFile:
    """A stored file up to its footer, and then a new end."""

    stored: StoredFile
    kept_bytes: int
    end: Content
    modified_ms: int

    @property
    def size(self) -> int:
        return self.kept_bytes + self.end.size

    async def read(self, start: int, end: int) -> bytes:
        (folder, file), kept = self.stored, self.kept_bytes
        old = await folder.read(file, start, min(end, kept)) if start < kept else b""
        new = await self.end.read(max(0, start - kept), end - kept) if end > kept else b""
        return old + new
