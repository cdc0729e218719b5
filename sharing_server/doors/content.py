"""Bytes that a door has made, such as a manifest or a download."""

import os
import weakref
from collections.abc import Sequence
from functools import partial
from hashlib import file_digest, md5
from typing import BinaryIO, Self

from sharing_server import threads

_MOST_BYTES_IN_MEMORY = 1 << 20
_DISK_PER_WEIGHT = 4
_md5 = partial(md5, usedforsecurity=False)


class Content:
    """Bytes in memory, or in a scratch file that it closes when it goes."""

    def __init__(self, content: bytes | BinaryIO, modified_ms: int) -> None:
        """Takes bytes or a scratch file, and hashes them. Blocks, if it is given a file."""
        self.modified_ms = modified_ms
        if not isinstance(content, bytes) and content.seek(0, os.SEEK_END) <= _MOST_BYTES_IN_MEMORY:
            with content as file:
                file.seek(0)
                content = file.read()
        self._content = content
        if isinstance(content, bytes):
            self.size, digest = len(content), _md5(content)
        else:
            self.size = content.tell()
            content.seek(0)
            digest = file_digest(content, _md5)  # type: ignore[call-overload]
            weakref.finalize(self, content.close)
        self.md5 = digest.hexdigest()

    async def read(self, start: int, end: int) -> bytes:
        if isinstance(content := self._content, bytes):
            return content[start:end]
        return await threads.blocking(self._read_from_disk, content, start, end)

    @property
    def nbytes(self) -> int:
        """The bytes that it counts for in a cache.

        A scratch file counts in part, or nothing would bound the disk that they take.
        """
        return self.size if isinstance(self._content, bytes) else self.size // _DISK_PER_WEIGHT

    def memory_parts(self) -> Sequence[Self]:
        return (self,)

    def _read_from_disk(self, file: BinaryIO, start: int, end: int) -> bytes:
        """Reads a range of the scratch file.

        It is a method, so that the file stays open for as long as its thread reads.
        """
        return os.pread(file.fileno(), end - start, start)
