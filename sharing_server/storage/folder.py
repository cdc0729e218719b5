"""All that the rest of the server may do with a store."""

from collections.abc import AsyncGenerator, Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from sharing_server.storage.location import Location


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A stored file as it was when it was listed."""

    name: str
    """The path from the folder, not percent-encoded."""
    size: int
    modified_ms: int
    tag: Hashable
    """A value that changes whenever the content does."""
    changed_ns: int = field(default=0, compare=False, kw_only=True)
    """A local file's ctime. It moves with `cp -p`, which keeps the tag, but also with a link."""

    def is_same(self, other: "FileInfo | None") -> bool:
        """Whether another description is of the same content, by size, tag and time."""
        if other is None or (self.size, self.tag) != (other.size, other.tag):
            return False
        # Stores give milliseconds in a listing, but whole seconds for a single object.
        return abs(self.modified_ms - other.modified_ms) <= 1000


@dataclass(frozen=True)
class DirectoryKeys:
    """A cloud's credentials for one folder, under the names that Unity Catalog gave them."""

    kind: str
    values: Mapping[str, str] = field(repr=False)
    expires: datetime


class UrlSigner(Protocol):
    """Signs with one credential at one moment, so a path always gets the same URL.

    A URL is `prefix + path + query + signature`, where the path is percent-encoded.
    """

    prefix: str
    query: str
    expires_ms: int
    is_quick: bool
    """Whether a thousand signatures take only a few milliseconds."""

    @property
    def reuse_key(self) -> Hashable | None:
        """A key shared by signers whose signatures are interchangeable; None forbids reuse."""

    def signatures(self, paths: pa.Array) -> pa.Array: ...


class Folder(Protocol):
    """A location that can be read. No name reaches outside it."""

    location: Location

    async def stat(self, name: str) -> FileInfo | None: ...

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        """Lists the files directly in a directory whose base names lie between two bounds."""

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        """Reads a range of a file. Raises FileChanged unless it is still the one described."""

    async def signer(self, lifetime_seconds: int) -> UrlSigner | None:
        """Gives a signer of presigned URLs.

        None if this server must send the files, as when recipients cannot reach the store.
        """


class StoredFolder(Folder, Protocol):
    """A folder as its store has it. Only rewriteLocation is ever written to."""

    async def exists(self) -> bool: ...

    async def subfolders(self) -> list[str]: ...

    def inside(self, name: str) -> "StoredFolder":
        """Opens a folder in this one, under the same credentials."""

    def walk(self) -> AsyncGenerator[list[FileInfo], None]:
        """Yields the files at any depth, some at a time and in no order."""

    async def directory_keys(self, seconds: int) -> DirectoryKeys: ...

    async def upload(self, name: str, content: BinaryIO) -> None:
        """Writes a file of any size, which appears whole or not at all."""

    async def create(self, name: str, content: BinaryIO) -> None:
        """Writes a small file, unless there is one of that name."""

    async def delete(self, name: str) -> None: ...


def signing_time(now: float, lifetime_seconds: int) -> int:
    """Rounds a time down to a short window, within which signatures repeat and can be reused."""
    window = max(1, min(60, lifetime_seconds // 60))
    return int(now) // window * window


class StoredFile(NamedTuple):
    """A file, with the folder that it lies in."""

    folder: Folder
    file: FileInfo
