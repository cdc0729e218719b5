"""Reads which rows a deletion vector marks (Delta protocol, "Deletion Vector Format")."""

import io
import struct
import zlib
from dataclasses import dataclass
from typing import BinaryIO

from pyroaring import BitMap64

from sharing_server.delta.actions import z85
from sharing_server.errors import BrokenTable
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.text_columns import unescape_one

MAGIC = struct.pack("<I", 1681511377)
_FIRST_OFFSET = 1  # A file starts with its format's version.


@dataclass(frozen=True)
class DeletionVector:
    """A deletion vector's descriptor: one row of the columns in deletion_vectors.py."""

    dv_id: str
    dv_key: str | None
    dv_inline: str | None
    dv_offset: int | None
    dv_size: int
    dv_cardinality: int

    def inline_rows(self) -> BitMap64:
        """Decodes the marked rows of a vector that the log holds inline."""
        try:
            data = z85.decode(unescape_one(self.dv_inline or ""))
        except ValueError as error:
            raise _corrupt(str(error)) from None
        return self._decoded(data[: self.dv_size])

    @property
    def span(self) -> range:
        """The bytes of its file that hold the vector, with its length and its checksum."""
        start = self.dv_offset or _FIRST_OFFSET
        return range(start, start + 4 + self.dv_size + 4)

    async def stored_rows(self, folder: Folder, file: FileInfo) -> BitMap64:
        """Fetches the marked rows from the vector's file in a store."""
        self._require_within(file.size, file.name)
        return self._unframed(await folder.read(file, self.span.start, self.span.stop), file.name)

    def rows_in(self, file: BinaryIO) -> BitMap64:
        """Reads the marked rows from the vector's file, which is already open."""
        self._require_within(file.seek(0, io.SEEK_END), "its file")
        file.seek(self.span.start)
        return self._unframed(file.read(len(self.span)), "its file")

    def _require_within(self, size: int, name: str) -> None:
        if not 0 < self.span.start < self.span.start + 8 <= self.span.stop <= size:
            raise _corrupt(f"{name} is too short")

    def _unframed(self, framed: bytes, name: str) -> BitMap64:
        data = framed[4:-4]
        if framed != struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data)):
            raise _corrupt(f"{name} fails its checksum")
        return self._decoded(data)

    def _decoded(self, data: bytes) -> BitMap64:
        if not data.startswith(MAGIC):
            raise _corrupt("it is not a portable Roaring bitmap")
        try:
            rows = BitMap64.deserialize(data[len(MAGIC) :])
        except (ValueError, IndexError) as error:
            raise _corrupt(str(error)) from None
        if len(rows) != self.dv_cardinality:
            raise _corrupt(f"it has {len(rows)} rows, and the log says {self.dv_cardinality}")
        return rows


def _corrupt(detail: str) -> BrokenTable:
    return BrokenTable(
        "A deletion vector of this table is corrupt. The provider must restore it.", detail=detail
    )
