"""Finds the few files that a commit replaces among the many that are live."""

from array import array
from bisect import bisect_left
from collections.abc import Collection
from zlib import crc32

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.text_columns import as_bytes
from sharing_server.turns import turn

_MOST_KEYS_TO_LOOK_UP = 256
_FILES_WORTH_SORTING = 300_000


class KeySearch:
    """A search for the rows that have one of some keys.

    A few keys are looked up in each segment's sorted hashes. Many are compared with every row.
    """

    def __init__(self, keys: Collection[str], among: int) -> None:
        is_selective = len(keys) <= _MOST_KEYS_TO_LOOK_UP and among >= _FILES_WORTH_SORTING
        self._hashes = [crc32(key.encode()) for key in keys] if is_selective else None
        self._keys = pa.array(keys, pa.string())

    def suspects(self, batch: FileBatch) -> pa.Array | None:
        """Gives a mask of the rows that have one of the keys, or None if no row has."""
        if self._hashes and batch.is_on_disk and not _has_any(batch, self._hashes):
            return None
        with turn():
            found = pc.is_in(batch["key"], self._keys)
        return found if found.true_count else None


def _has_any(batch: FileBatch, wanted: list[int]) -> bool:
    def derive() -> pa.Array:
        with turn():
            hashes = array("I", map(crc32, as_bytes(batch["key"])))
        return pa.Array.from_buffers(pa.uint32(), len(hashes), [None, pa.py_buffer(hashes)]).sort()

    column = batch.derived("key hashes", derive)
    assert column is not None
    hashes = memoryview(column.buffers()[1]).cast("B")[: 4 * len(column)].cast("I")
    return any(hashes[min(bisect_left(hashes, each), len(hashes) - 1)] == each for each in wanted)
