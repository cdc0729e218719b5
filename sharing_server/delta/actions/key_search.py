"""Finds the few files that a commit replaces among the many that are live."""

from array import array
from bisect import bisect_left
from collections.abc import Collection
from zlib import crc32

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.text_columns import as_bytes
from sharing_server.turns import turn

_MOST_KEYS_TO_LOOK_UP = 64
_MOST_KEYS_TO_HASH = 20_000
_FILES_WORTH_SORTING = 300_000


class KeySearch:
    """A search for the rows that have one of some keys.

    In a large table, a segment's sorted hashes tell whether its keys need be compared at all.
    """

    def __init__(self, keys: Collection[str], among: int) -> None:
        is_selective = len(keys) <= _MOST_KEYS_TO_HASH and among >= _FILES_WORTH_SORTING
        self._hashes = [crc32(key.encode()) for key in keys] if is_selective else []
        self._hash_column = pa.array(self._hashes, pa.uint32())
        self._keys = pa.array(keys, pa.string())

    def among(self, files: FileSet) -> FileSet:
        """Keeps the files that have one of the keys."""
        return files.where(lambda batch: False if (rows := self.suspects(batch)) is None else rows)

    def suspects(self, batch: FileBatch) -> pa.Array | None:
        """Gives a mask of the rows that have one of the keys, or None if no row has."""
        if self._hashes and batch.is_on_disk and not self._may_be_in(_sorted_hashes(batch)):
            return None
        with turn():
            found = pc.is_in(batch["key"], self._keys)
        return found if found.true_count else None

    def _may_be_in(self, column: pa.Array) -> bool:
        if len(self._hashes) > _MOST_KEYS_TO_LOOK_UP:
            return bool(pc.is_in(column, self._hash_column).true_count)
        hashes = memoryview(column.buffers()[1]).cast("B")[: 4 * len(column)].cast("I")
        last = len(hashes) - 1
        return any(hashes[min(bisect_left(hashes, each), last)] == each for each in self._hashes)


def prepare_key_search(files: FileSet) -> None:
    """Sorts a large table's hashes while it is loaded, or its next commit would wait for that."""
    if len(files) >= _FILES_WORTH_SORTING:
        for part in files:
            if part.batch.is_on_disk:
                _sorted_hashes(part.batch)


def _sorted_hashes(batch: FileBatch) -> pa.Array:
    def derive() -> pa.Array:
        with turn():
            hashes = array("I", map(crc32, as_bytes(batch["key"])))
        return pa.Array.from_buffers(pa.uint32(), len(hashes), [None, pa.py_buffer(hashes)]).sort()

    return batch.derived("key hashes", derive)
