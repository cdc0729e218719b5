"""Writes a commit's deletion vectors (Delta protocol, "Deletion Vector File Storage Format")."""

import struct
import zlib
from contextlib import ExitStack
from typing import BinaryIO
from uuid import uuid4

from pyroaring import BitMap64

from sharing_server.delta.actions.bitmaps import MAGIC, DeletionVector
from sharing_server.delta.configuration import Action
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.own_files import own_path
from sharing_server.rows.table_files import marked_rows
from sharing_server.storage.scratch import scratch_file

_FORMAT_VERSION = b"\x01"
_FILE_BYTES = 16 << 20
"""The size at which a file is ended. Some clients fetch all of it for each of its vectors."""


class VectorFiles:
    """The deletion vectors of one commit, in a few files of the table's own."""

    def __init__(self, table: ForeignTable, stack: ExitStack) -> None:
        self._table = table
        self._content: BinaryIO = stack.enter_context(scratch_file(table.scratch))
        self._name = ""

    async def add(self, rows: BitMap64) -> Action | None:
        """Gives the descriptor for some rows, or None for no rows. Call one at a time."""
        if not rows:
            return None
        if self._content.tell() > _FILE_BYTES:
            await self.store()
        if not self._name:
            self._name = f"deletion_vector_{uuid4()}.bin"
            self._content.write(_FORMAT_VERSION)
        rows.run_optimize()
        data, offset = MAGIC + rows.serialize(), self._content.tell()
        self._content.write(struct.pack(">I", len(data)) + data)
        self._content.write(struct.pack(">I", zlib.crc32(data)))
        return {
            "storageType": "p",
            "pathOrInlineDv": own_path(self._table, self._name),
            "offset": offset,
            "sizeInBytes": len(data),
            "cardinality": len(rows),
        }

    async def store(self) -> None:
        """Stores the vectors that have been added. This must come before their commit."""
        if self._name:
            self._content.seek(0)
            await self._table.store_draft(self._name, self._content)
            self._content.seek(0)
            self._content.truncate()
            self._name = ""

    async def rows_of(self, descriptor: Action | None) -> BitMap64:
        """Reads back the rows of a vector that an earlier commit has."""
        if descriptor is None:
            return BitMap64()
        name = descriptor["pathOrInlineDv"].rpartition("/")[2]
        sizes = (descriptor[key] for key in ("offset", "sizeInBytes", "cardinality"))
        return await marked_rows(DeletionVector("", name, None, *sizes), [self._table.own_folder])
