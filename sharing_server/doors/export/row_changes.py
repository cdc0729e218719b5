"""The rows that differ between two scans of one table, with or without a change feed.

Only the files that the scans do not have in common are read. A row is known by all of its values,
so an update is a delete and an insert, and a row that was only moved to another file is neither.
"""

import struct
from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import ExitStack, aclosing
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from sharing_server import threads
from sharing_server.delta.schema.columns import Column
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.errors import InvalidRequest
from sharing_server.memory import MemoryShare
from sharing_server.rows.data_file import CHANGE_TYPE, marked_mask
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.row_keys import row_keys
from sharing_server.scan.results import SnapshotScan
from sharing_server.storage.scratch import scratch_file, write_sparing_the_disk

CHANGE_COLUMNS = (CHANGE_TYPE, Column("_commit_version", ("_commit_version",), "long"))

_CHANGE_TYPES = ("delete", "insert")
_ENTRY = struct.Struct("16s?Q")
"""A row's digest, whether it is of the later scan, and its position among that one's rows."""
_ROWS_PER_BUCKET = 250_000
_MOST_BUCKETS = 256


class SchemaChanged(InvalidRequest):
    """The rows of two versions cannot be compared."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"The table's columns have changed since version {version}, other than by new ones. "
            "Download it whole."
        )


class RowChanges:
    """The deletes and then the inserts that lead from one scan's rows to a later one's."""

    def __init__(
        self, old: SnapshotScan, new: SnapshotScan, scratch: Path, columns: Sequence[Column] = ()
    ) -> None:
        """Prepares to compare some of the later scan's columns, or all if none is given."""
        before, after = (scan.configuration.schema.columns for scan in (old, new))
        if not {*before} <= {*after}:
            raise SchemaChanged(old.version)
        columns = columns or after
        for column in columns:
            if column.name.lower() in (each.name for each in CHANGE_COLUMNS):
                raise InvalidRequest(f"Changes have a column {column.name}, and so has this table.")
        self._old = ScanRows(old, scratch, [column for column in columns if column in before])
        self._new = ScanRows(new, scratch, columns)
        self._scratch, self._version = scratch, new.version
        self.columns = [*self._new.columns, *CHANGE_COLUMNS]
        added = zip((each.name for each in CHANGE_COLUMNS), (pa.string(), pa.int64()), strict=True)
        self.schema = pa.schema([*self._new.schema, *added])

    async def batches(self, share: MemoryShare) -> AsyncGenerator[pa.RecordBatch | None, None]:
        """Yields the changes as `ScanRows.batches` yields rows."""
        sides, are_both = await threads.compute(self._files_that_differ)
        unchanged = await self._unchanged(sides, share) if are_both else (BitMap64(), BitMap64())
        for side, change_type, passed_over in zip(sides, _CHANGE_TYPES, unchanged, strict=True):
            start = 0
            async with aclosing(side.batches(share)) as batches:
                async for batch in batches:
                    if batch is None:
                        yield None
                        continue
                    changes = await threads.compute(
                        self._changes, batch, change_type, passed_over, start
                    )
                    start += len(batch)
                    if len(changes):
                        yield changes

    async def has_any(self, share: MemoryShare) -> bool:
        async with aclosing(self.batches(share)) as batches:
            async for batch in batches:
                if batch is not None:
                    return True
        return False

    def _files_that_differ(self) -> tuple[tuple[ScanRows, ScanRows], bool]:
        """Gives the rows of the files that each scan has alone, and whether both have any."""
        old, new = self._old.file_ids(), self._new.file_ids()
        gone, come = pc.invert(pc.is_in(old, new)), pc.invert(pc.is_in(new, old))
        are_both = bool(gone.true_count and come.true_count)
        return (self._old.only(gone), self._new.only(come)), are_both

    async def _unchanged(
        self, sides: tuple[ScanRows, ScanRows], share: MemoryShare
    ) -> tuple[BitMap64, BitMap64]:
        """Finds the positions of the rows that both sides have.

        Their digests go through scratch files, so that any number of them fits in memory.
        """
        unchanged = BitMap64(), BitMap64()
        with reporting_file_faults("the changes"), ExitStack() as stack:
            entries = stack.enter_context(scratch_file(self._scratch))
            for is_new, side in enumerate(sides):
                start = 0
                async with aclosing(side.batches(share)) as batches:
                    async for batch in batches:
                        if batch is not None:
                            await threads.compute(self._note, entries, batch, bool(is_new), start)
                            start += len(batch)
                        elif share.is_wanted:
                            share.give_back()
            buckets = [entries]
            count = min(_MOST_BUCKETS, entries.tell() // (_ENTRY.size * _ROWS_PER_BUCKET) + 1)
            if count > 1:
                buckets = [stack.enter_context(scratch_file(self._scratch)) for _ in range(count)]
                async for _ in threads.compute_in_steps(_spread(entries, buckets)):
                    pass
            await share.take()
            for bucket in buckets:
                await threads.compute(_pair, bucket, unchanged)
        return unchanged

    def _note(self, entries: BinaryIO, rows: pa.RecordBatch, is_new: bool, start: int) -> None:
        keys = enumerate(row_keys(self._with_new_columns(rows)), start)
        packed = (_ENTRY.pack(blake2b(k, digest_size=16).digest(), is_new, at) for at, k in keys)
        write_sparing_the_disk(entries, b"".join(packed))

    def _changes(
        self, rows: pa.RecordBatch, change_type: str, passed_over: BitMap64, start: int
    ) -> pa.RecordBatch:
        if passed_over:
            rows = rows.filter(pc.invert(marked_mask(passed_over, start, len(rows))))
        added = (pa.repeat(value, len(rows)) for value in (change_type, self._version))
        return pa.record_batch([*self._with_new_columns(rows).columns, *added], self.schema)

    def _with_new_columns(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Gives rows the later scan's columns. One that they lack is null."""
        has, schema = {*rows.schema.names}, self._new.schema
        values = [rows[f.name] if f.name in has else pa.nulls(len(rows), f.type) for f in schema]
        return pa.record_batch(values, schema)


def _spread(entries: BinaryIO, buckets: list[BinaryIO]) -> Iterator[None]:
    entries.seek(0)
    while some := entries.read(_ENTRY.size << 14):
        for start in range(0, len(some), _ENTRY.size):
            buckets[some[start] % len(buckets)].write(some[start : start + _ENTRY.size])
        yield


def _pair(bucket: BinaryIO, unchanged: tuple[BitMap64, BitMap64]) -> None:
    def entries() -> Iterator[tuple[bytes, bool, int]]:
        bucket.seek(0)
        while some := bucket.read(_ENTRY.size << 14):
            yield from _ENTRY.iter_unpack(some)

    counts = Counter((digest, is_new) for digest, is_new, _ in entries())
    for digest, is_new, position in entries():
        # Each equal row of the other side takes one of this side with it.
        if counts[digest, not is_new] > 0:
            counts[digest, not is_new] -= 1
            unchanged[is_new].add(position)
