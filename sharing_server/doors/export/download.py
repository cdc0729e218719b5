"""A request for a download, and its bytes."""

import codecs
import io
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, Protocol, Self

import pyarrow as pa

from sharing_server import threads
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.doors.content import Content
from sharing_server.doors.export import xlsx
from sharing_server.doors.export.csv import CsvWriter, Guard
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.errors import InvalidRequest
from sharing_server.memory import MemoryShare
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.parquet_writing import parquet_writer
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import plan_snapshot
from sharing_server.scan.reader import OWN_READER
from sharing_server.scan.results import SnapshotScan
from sharing_server.scan.spec import ScanSpec
from sharing_server.storage.scratch import scratch_file
from sharing_server.turns import turn

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": xlsx.CONTENT_TYPE,
}
_TEXT_STEP_BYTES = 512 << 10
_LEAST_GROUP_BYTES = 8 << 20
_DICTIONARY_BYTES = 128 << 10  # Between two row groups, the writer keeps six times this.


@dataclass(frozen=True)
class ExportQuery:
    """What is to be downloaded."""

    format: str
    columns: Sequence[str] = ()
    """The columns to download, each a name or several between commas. Without any, all columns."""
    limit: int | None = None
    version: int | None = None
    guard: Guard = Guard.FORMULAS

    def __post_init__(self) -> None:
        if self.format not in CONTENT_TYPES:
            raise InvalidRequest(f"format must be one of {', '.join(CONTENT_TYPES)}.")


class _Writer(Protocol):
    def write(self, rows: pa.RecordBatch) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Download:
    """A planned download of one table.

    All that could be refused by the table's log has been checked by the time there is one.
    """

    _table: GrantedTable
    _query: ExportQuery
    _rows: ScanRows
    scan: SnapshotScan

    @classmethod
    async def plan(cls, table: GrantedTable, query: ExportQuery) -> Self:
        is_sheet = query.format == "xlsx"
        # One row too many is enough to refuse a sheet, so no more need be copied for that.
        limits = (query.limit, xlsx.MOST_ROWS + 1 if is_sheet else None)
        limit = min((each for each in limits if each is not None), default=None)
        if limit is not None:
            limit = min(limit, sys.maxsize)
        scan = await plan_snapshot(table, ScanSpec(query.version, limit=limit), OWN_READER)
        rows = ScanRows(
            scan, table.settings.state_dir, _chosen(query.columns, scan.configuration.schema)
        )
        if is_sheet and limit:
            xlsx.require_rows_fit(min(limit, await threads.compute(rows.least_row_count)))
        return cls(table, query, rows, scan)

    async def chunks(self, share: MemoryShare) -> AsyncGenerator[bytes, None]:
        """Yields a CSV or Parquet file's bytes as they are written.

        It takes the share to work, and yields an empty chunk wherever that can be given back.
        """
        target = _Drain()
        async with aclosing(self._written(target, share)) as steps:
            async for is_at_rest in steps:
                if target.tell():
                    yield target.drained()
                if is_at_rest:
                    yield b""

    async def whole(self, share: MemoryShare) -> Content:
        """Writes the download to a scratch file, so that a failure comes before the first byte."""
        with reporting_file_faults("a download"):
            target = scratch_file(self._table.settings.state_dir)
            async with aclosing(self._written(target, share)) as steps:
                async for is_at_rest in steps:
                    if is_at_rest:
                        share.give_back()
            return await threads.compute(lambda: Content(target, 0))

    async def _written(self, target: BinaryIO, share: MemoryShare) -> AsyncGenerator[bool, None]:
        """Writes the download in steps, and yields after each whether no rows are being read."""
        is_text = self._query.format != "parquet"
        with reporting_file_faults("a download"):
            writer = await threads.compute(lambda: self._writer(target))
        try:
            async with aclosing(self._rows.batches(share, self._query.limit)) as batches:
                async for batch in batches:
                    if batch is None:
                        if share.is_wanted and isinstance(writer, _ParquetWriter):
                            await threads.compute(writer.flush)
                        yield True
                        continue
                    step = len(batch)
                    if is_text:
                        step = step * _TEXT_STEP_BYTES // max(1, batch.nbytes)
                    step = max(1, step)
                    for start in range(0, len(batch), step):
                        await threads.compute(partial(_in_a_turn, writer, batch.slice(start, step)))
                        yield False
        except Exception:
            with suppress(Exception):  # What it writes now goes nowhere.
                writer.close()
            raise
        await share.take()
        await threads.compute(writer.close)
        yield True

    def _writer(self, target: BinaryIO) -> _Writer:
        if self._query.format == "csv":
            if self._query.guard is Guard.SPREADSHEET:  # Or Excel would not take it for UTF-8.
                target.write(codecs.BOM_UTF8)
            return CsvWriter(target, self._rows.schema, self._query.guard)
        kind = xlsx.XlsxWriter if self._query.format == "xlsx" else _ParquetWriter
        return kind(target, self._rows.schema)


class _ParquetWriter:
    """Gathers the rows of small files into row groups of a useful size."""

    def __init__(self, target: BinaryIO, schema: pa.Schema) -> None:
        self._writer = parquet_writer(
            target, schema, store_schema=False, dictionary_pagesize_limit=_DICTIONARY_BYTES
        )
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0

    def write(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)
        self._held_bytes += rows.get_total_buffer_size()
        if self._held_bytes >= _LEAST_GROUP_BYTES:
            self.flush()

    def close(self) -> None:
        self.flush()
        self._writer.close()

    def flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held, self._held_bytes = [], 0


class _Drain(io.BytesIO):
    """A target whose bytes are taken out as they come."""

    def drained(self) -> bytes:
        content = self.getvalue()
        self.truncate(self.seek(0))
        return content


def _in_a_turn(writer: _Writer, rows: pa.RecordBatch) -> None:
    with turn():
        writer.write(rows)


def _chosen(texts: Sequence[str], schema: Schema) -> list[Column]:
    columns = []
    for text in filter(None, texts):
        for name in [text] if schema.find([text]) else text.split(","):
            if (column := schema.find([name]) or schema.find([name.strip()])) is None:
                raise InvalidRequest(f'There is no column "{name[:200]}". Its metadata lists them.')
            columns.append(column)
    return list(dict.fromkeys(columns))
