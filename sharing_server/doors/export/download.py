"""A request for a download, and its bytes."""

import codecs
import io
import sys
from collections.abc import AsyncGenerator, Callable, Sequence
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
from sharing_server.doors.export.filtered_rows import (
    RowSource,
    filtered,
    fitted_where,
    parsed_where,
)
from sharing_server.doors.export.jsonl import JsonLinesWriter
from sharing_server.doors.export.parquet import ParquetWriter
from sharing_server.doors.export.row_changes import RowChanges
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.errors import InvalidRequest
from sharing_server.memory import MemoryShare
from sharing_server.policy.filter_predicate import predicate_of
from sharing_server.policy.row_filter import RowTest
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import plan_snapshot
from sharing_server.scan.reader import OWN_READER
from sharing_server.scan.results import SnapshotScan
from sharing_server.scan.spec import ScanSpec
from sharing_server.storage.scratch import scratch_file
from sharing_server.turns import turn

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "jsonl": "application/jsonl; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": xlsx.CONTENT_TYPE,
}
_TEXT_STEP_BYTES = 512 << 10


class UnknownColumn(InvalidRequest):
    """A download names a column that the recipient does not see."""

    def __init__(self, name: str) -> None:
        self.cause = f'There is no column "{name[:200]}".'
        super().__init__(f"{self.cause} Its metadata lists them.")


@dataclass(frozen=True)
class ExportQuery:
    """What is to be downloaded."""

    format: str
    columns: Sequence[str] = ()
    """The columns to download, each a name or several between commas. Without any, all columns."""
    limit: int | None = None
    version: int | None = None
    guard: Guard = Guard.FORMULAS
    where: str | None = None
    """A condition on rows, in the language of `rowFilter`."""
    since: int | None = None
    """A version. Only the rows that differ from its own are then downloaded."""

    def __post_init__(self) -> None:
        if self.format not in CONTENT_TYPES:
            raise InvalidRequest(f"format must be one of {', '.join(CONTENT_TYPES)}.")


class _Writer(Protocol):
    def write(self, rows: pa.RecordBatch) -> None: ...

    def close(self) -> None: ...


_WRITERS: dict[str, Callable[[BinaryIO, pa.Schema], _Writer]] = {
    "jsonl": JsonLinesWriter,
    "parquet": ParquetWriter,
    "xlsx": xlsx.XlsxWriter,
}


@dataclass(frozen=True)
class Download:
    """A planned download of one table.

    All that could be refused by the table's log has been checked by the time there is one.
    """

    _table: GrantedTable
    _query: ExportQuery
    _rows: RowSource
    """The chosen columns, and any others that the condition needs."""
    _test: RowTest | None
    _schema: pa.Schema
    scan: SnapshotScan

    @classmethod
    async def plan(cls, table: GrantedTable, query: ExportQuery) -> Self:
        where = None if query.where is None else await threads.compute(parsed_where, query.where)
        is_sheet, is_plain = query.format == "xlsx", where is None and query.since is None
        # One row too many is enough to refuse a sheet, so no more need be copied for that.
        limits = (query.limit, xlsx.MOST_ROWS + 1 if is_sheet else None, sys.maxsize)
        limit = min(each for each in limits if each is not None)
        spec = ScanSpec(query.version, limit=limit if is_plain and limit < sys.maxsize else None)
        if where and query.since is None:
            spec = ScanSpec(query.version, predicate_of(where))
        old = None
        if query.since is not None:  # Refused unless the recipient may read that version.
            old = await plan_snapshot(table, ScanSpec(query.since), OWN_READER)
        scan = await plan_snapshot(table, spec, OWN_READER)

        scratch, shown = table.settings.state_dir, scan.configuration.schema
        chosen = _chosen(query.columns, shown) or [*shown.columns]
        test, whole = None, ScanRows(scan, scratch, chosen)
        if where:
            test = await threads.compute(fitted_where, where, whole.shown_schema)
        tested = {column.name for column in test.inputs} if test else set()
        only_tested = [c for c in shown.columns if c.name in tested and c not in chosen]
        columns = [*chosen, *only_tested]
        rows: RowSource = ScanRows(scan, scratch, columns) if only_tested else whole
        if old:
            if old.version > scan.version or old.table_id != scan.table_id:
                raise InvalidRequest(f"since must be version {scan.version} or an earlier one.")
            rows = RowChanges(old, scan, scratch, columns)
        if is_sheet and is_plain and limit:
            xlsx.require_rows_fit(min(limit, await threads.compute(whole.least_row_count)))
        left_out = {column.name for column in only_tested}
        schema = pa.schema(field for field in rows.schema if field.name not in left_out)
        return cls(table, query, rows, test, schema, scan)

    async def chunks(self, share: MemoryShare) -> AsyncGenerator[bytes, None]:
        """Yields the bytes of any file but a sheet as they are written.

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
            rows = filtered(self._rows, share, self._test, self._schema.names, self._query.limit)
            async with aclosing(rows) as batches:
                async for batch in batches:
                    if batch is None:
                        if share.is_wanted and isinstance(writer, ParquetWriter):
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
            return CsvWriter(target, self._schema, self._query.guard)
        return _WRITERS[self._query.format](target, self._schema)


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
                raise UnknownColumn(name)
            columns.append(column)
    return list(dict.fromkeys(columns))
