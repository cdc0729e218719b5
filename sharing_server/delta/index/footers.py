"""What has been found in the footers of a table's data files, kept so that each is read once."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache

from sharing_server.delta.actions.file_batch import OF_THE_KEY, FileBatch
from sharing_server.delta.index.checked_files import read_copy_of_batch, write_batch
from sharing_server.delta.index.disk import IndexDisk

FINDINGS = pa.schema({"size": pa.int64(), "rows": pa.int64(), "finding": pa.string()})
"""A file's true size and number of rows, and the answer to one question about it."""

_ID_BYTES = 32
_NOTES = pa.schema([("id", pa.binary(_ID_BYTES)), *FINDINGS])
_NO_NOTES = pa.RecordBatch.from_pylist([], _NOTES)
_BUCKETS = 64
_MOST_FILES_PER_BUCKET = 1_000_000
_KEPT_BYTES = 32 << 20


class FooterIndex:
    """The answers to one question, by file. Its methods block.

    They lie in buckets by the file's key, each replaced whole. Workers may overwrite each other's
    additions, and then only read a footer again.
    """

    def __init__(self, disk: IndexDisk | None, folder: Path | None) -> None:
        self._disk, self._folder = disk, folder
        self._lock = threading.Lock()
        self._kept: LRUCache[int, pa.RecordBatch] = LRUCache(_KEPT_BYTES, lambda rows: rows.nbytes)

    def recall(self, files: FileBatch) -> pa.RecordBatch:
        """Gives a row of FINDINGS for each file, with nulls where nothing is known."""
        ids, found = _ids_of(files), [_NO_NOTES]
        for bucket, rows in _by_bucket(ids):
            wanted = ids.take(rows)
            known = _among(self._in_memory(bucket), wanted)
            if len(known) < len(wanted) and len(stored := self._on_disk(bucket)):
                self._keep(bucket, whole := _merged(self._in_memory(bucket), stored))
                known = _among(whole, wanted)
            found.append(known)
        notes = pa.concat_batches(found)
        return notes.take(pc.index_in(ids, notes["id"])).select(FINDINGS.names)

    def remember(self, files: FileBatch, findings: pa.RecordBatch) -> None:
        notes = pa.record_batch([_ids_of(files), *findings.columns], _NOTES)
        notes = notes.filter(notes["finding"].is_valid())
        for bucket, rows in _by_bucket(notes["id"]):
            earlier = _merged(self._on_disk(bucket), self._in_memory(bucket))
            whole = _merged(earlier, notes.take(rows))[-_MOST_FILES_PER_BUCKET:]
            self._keep(bucket, whole)
            self._write(bucket, whole)

    @property
    def nbytes(self) -> int:
        return int(self._kept.currsize)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)

    def _in_memory(self, bucket: int) -> pa.RecordBatch:
        with self._lock:
            return self._kept.get(bucket, _NO_NOTES)

    def _keep(self, bucket: int, notes: pa.RecordBatch) -> None:
        with self._lock, suppress(ValueError):  # It is larger than all that may be kept.
            self._kept[bucket] = notes

    def _on_disk(self, bucket: int) -> pa.RecordBatch:
        if self._folder:
            with suppress(OSError):  # One that is damaged is simply made again.
                notes = read_copy_of_batch(self._path(bucket))
                os.utime(self._folder)  # Entries that were used longest ago are the first to go.
                return notes
        return _NO_NOTES

    def _write(self, bucket: int, notes: pa.RecordBatch) -> None:
        if not (self._disk and self._folder):
            return
        path, draft = self._path(bucket), self._folder / f"{token_hex(8)}.tmp"
        with self._disk.optional():
            self._disk.create(self._folder)
            self._disk.reserve(notes.nbytes, self._folder)
            try:
                with draft.open("wb") as file:
                    write_batch(notes, file, path.name)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, bucket: int) -> Path:
        assert self._folder
        # A file's checksum covers its name, so no question's answers can pass for another's.
        return self._folder / f"{self._folder.name}-{bucket}.arrow"


def _ids_of(files: FileBatch) -> pa.Array:
    """Gives what tells each file from any other: a digest of its key, its size and its time."""
    key = pc.binary_slice(files.digests(OF_THE_KEY).cast(pa.binary()), 0, 16)
    numbers = (files[name].fill_null(0).view(pa.binary(8)) for name in ("size", "time"))
    joined = pc.binary_join_element_wise(key, *(each.cast(pa.binary()) for each in numbers), b"")
    return joined.cast(pa.binary(_ID_BYTES))


def _by_bucket(ids: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """Yields each bucket with the positions of the ids that belong in it."""
    first_bytes = pc.binary_slice(ids, 0, 1).view(pa.uint8())
    buckets = pc.divide(first_bytes, 256 // _BUCKETS)
    for bucket in pc.unique(buckets).to_pylist():
        yield bucket, pc.indices_nonzero(pc.equal(buckets, bucket))


def _among(notes: pa.RecordBatch, ids: pa.Array) -> pa.RecordBatch:
    return notes.filter(pc.is_in(notes["id"], ids)) if len(notes) else notes


def _merged(older: pa.RecordBatch, newer: pa.RecordBatch) -> pa.RecordBatch:
    if not (len(older) and len(newer)):
        return older if len(older) else newer
    return pa.concat_batches([older.filter(pc.invert(pc.is_in(older["id"], newer["id"]))), newer])
