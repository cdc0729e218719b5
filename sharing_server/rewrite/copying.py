"""Turns one Parquet file into its plain copy, a batch at a time. Everything here blocks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import Column
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.rows.columns import is_stored_plainly
from sharing_server.rows.data_file import CHANGE_TYPE, DataFile

# Each batch starts a dictionary, so one that will not pay ends early.
_DICTIONARY_BYTES = 128 << 10


def could_stay(task: CopyTask) -> bool:
    """Whether it is worth looking at the file's schema, for `can_stay`."""
    spec = task.spec
    return not (task.without or task.is_difference or spec.is_lossy or spec.source.maps_by_id)


def can_stay(task: CopyTask, stored: pa.Schema) -> bool:
    return is_stored_plainly(stored, _columns(task))


def write_copy(
    task: CopyTask, marked: BitMap64, source: BinaryIO, target: BinaryIO
) -> Iterator[None]:
    """Writes a copy, and yields after each batch.

    `marked` has the rows to keep of a difference, or else those to drop.
    """
    logged = task.spec.source
    partition = {c: task.partition.get(c.physical_name) for c in logged.partition_columns}
    file = DataFile(source, partition, by_id=logged.maps_by_id)
    writer = pq.ParquetWriter(
        target,
        arrow_schema(_columns(task)),
        store_schema=False,
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
    )
    with writer, ThreadPoolExecutor(1) as writing:
        writer.add_key_value_metadata(file.calendar.notes_once_rebased)
        written = writing.submit(lambda: None)
        for rows in _visible_rows(file, task, marked):
            if len(rows):
                written.result()  # One batch is written while the next is read.
                written = writing.submit(writer.write_batch, rows)
            yield
        written.result()


def _columns(task: CopyTask) -> list[Column]:
    return [*task.spec.columns, *([CHANGE_TYPE] if task.is_change_file else [])]


def _visible_rows(file: DataFile, task: CopyTask, marked: BitMap64) -> Iterator[pa.RecordBatch]:
    columns, test = _columns(task), task.spec.row_test
    inputs = test.inputs if test else ()
    for batch in file.batches([*columns, *inputs], marked, keep_marked=task.is_difference):
        rows = batch.select(range(len(columns)))
        if test:
            tested = zip(inputs, batch.columns[len(columns) :], strict=True)
            passing = test.keeps({column.name: values for column, values in tested})
            rows = rows.filter(pc.and_(pa.repeat(True, len(rows)), passing))
        yield _without_updates(rows) if test and task.is_change_file else rows


def _without_updates(rows: pa.RecordBatch) -> pa.RecordBatch:
    """One image of an update may be filtered out, and nothing says which two belong together."""
    kinds = pc.replace_substring(rows.columns[-1], "update_preimage", "delete")
    kinds = pc.replace_substring(kinds, "update_postimage", "insert")
    return pa.record_batch([*rows.columns[:-1], kinds], rows.schema)
