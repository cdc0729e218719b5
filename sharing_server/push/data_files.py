"""Writes rows to scratch files of a bounded size, from which they are uploaded.

No memory is held while a store takes its time, so a slow one holds up no other.
"""

import hashlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from sharing_server import memory, threads
from sharing_server.doors.export.csv import CsvWriter, Guard
from sharing_server.doors.export.parquet import ParquetWriter
from sharing_server.memory import MemoryShare
from sharing_server.push.formats.format import TableLayout
from sharing_server.push.stores.store import Upload
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.storage.scratch import scratch_file, write_sparing_the_disk
from sharing_server.turns import turn

_Rows = AsyncGenerator[pa.RecordBatch | None, None]
Batches = Callable[[MemoryShare], _Rows]
"""A function that yields rows as `ScanRows.batches` does."""

FILE_BYTES = 128 << 20
_WHAT = "a file for a destination"
_TEXT_STEP_BYTES = 512 << 10


@dataclass(frozen=True)
class WrittenFile:
    """A finished data file on this machine's disk."""

    upload: Upload
    rows: int
    stats: str


class _OpenFile:
    """A data file in the making. Its methods block."""

    def __init__(self, target: BinaryIO, layout: TableLayout, schema: pa.Schema) -> None:
        self.target, self._layout, self._schema = target, layout, schema
        self._writer: CsvWriter | ParquetWriter = (
            CsvWriter(self.target, schema, Guard.NONE)
            if layout.suffix == ".csv"
            else ParquetWriter(self.target, schema)
        )
        self._rows = 0

    def write(self, rows: pa.RecordBatch) -> None:
        write_sparing_the_disk(self.target, b"")
        rows, step = rows.cast(self._schema), len(rows)
        if isinstance(self._writer, CsvWriter):
            step = max(1, step * _TEXT_STEP_BYTES // max(1, rows.nbytes))
        for start in range(0, len(rows), step):
            with turn():
                self._writer.write(rows.slice(start, step))
        self._rows += len(rows)

    def flush(self) -> None:
        if isinstance(self._writer, ParquetWriter):
            self._writer.flush()

    def finished(self) -> WrittenFile:
        self._writer.close()
        size, stats = self.target.tell(), ""
        if isinstance(self._writer, ParquetWriter):
            stats = self._layout.statistics(self._writer.footer)
        self.target.seek(0)
        digest = hashlib.file_digest(self.target, "sha256").hexdigest()  # type: ignore[call-overload]
        return WrittenFile(Upload(self.target, size, digest), self._rows, stats)


async def data_files(
    batches: Batches, layout: TableLayout, schema: pa.Schema, scratch: Path
) -> AsyncGenerator[WrittenFile, None]:
    """Yields files with some rows. Each lasts until the next is asked for."""
    async with memory.BUDGET.claim(DECODING_BYTES) as share, aclosing(batches(share)) as rows:
        while (first := await _next_batch(rows, share)) is not None:
            with reporting_file_faults(_WHAT):
                target = scratch_file(scratch)
            with target:
                with reporting_file_faults(_WHAT):
                    file = await threads.compute(_OpenFile, target, layout, schema)
                    await threads.compute(file.write, first)
                    del first
                    await _fill(file, rows, share)
                    written = await threads.compute(file.finished)
                share.give_back()
                yield written


async def _next_batch(rows: _Rows, share: MemoryShare) -> pa.RecordBatch | None:
    async for batch in rows:
        if batch is not None:
            return batch
        share.give_back()
    return None


async def _fill(file: _OpenFile, rows: _Rows, share: MemoryShare) -> None:
    """Writes rows until they end, or the file is full at a moment when none are being read."""
    async for batch in rows:
        if batch is not None:
            await threads.compute(file.write, batch)
        elif file.target.tell() >= FILE_BYTES:
            return
        else:
            if share.is_wanted:
                await threads.compute(file.flush)
            share.give_back()
