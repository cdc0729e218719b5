"""Turns one Parquet file into its plain copies, a batch at a time. Everything here blocks.

Tasks that differ only in their filters' values and their masks' keys share one reading of the file.
A copy's bytes do not depend on which others were written beside it.
"""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server import threads
from sharing_server.delta.schema.arrow_types import arrow_field_with_ids, arrow_schema
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import ORDERED
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.rewrite.tasks import Copy, CopyTask
from sharing_server.rows.columns import is_stored_plainly
from sharing_server.rows.data_file import CHANGE_TYPE, DataFile, positions_among
from sharing_server.rows.parquet_writing import parquet_writer

# Each row group starts a dictionary, so one that will not pay ends early.
_DICTIONARY_BYTES = 128 << 10
_LEAST_DICTIONARY_BYTES = 16 << 10
_LEAST_GROUP_BYTES = 1 << 20
_TESTS_WORTH_GROUPING = 8
_ROW_COUNTER = Column("", ("",), "void")
"""A stand-in column that gives batches their length where a filter reads no column."""


@dataclass
class Output:
    """One copy that is being written."""

    task: CopyTask
    target: BinaryIO
    rows: BitMap64 | None = None
    """The positions of the rows to keep, from `choose_rows`. None for all."""
    _held: list[pa.RecordBatch] = field(default_factory=list)
    _held_bytes: int = 0

    def add(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)
        self._held_bytes += rows.get_total_buffer_size() if self.rows else rows.nbytes

    def row_group(self, least_bytes: int) -> pa.RecordBatch | None:
        """Takes out the rows held so far, as the recipient is shown them, once there are enough."""
        if not self._held or self._held_bytes < least_bytes:
            return None
        rows = self._held[0] if len(self._held) == 1 else pa.concat_batches(self._held)
        self._held, self._held_bytes = [], 0
        task = self.task
        values = [*map(task.spec.presentation.values, rows.columns, _columns(task))]
        if task.spec.row_test and task.is_change_file:
            values[-1] = _without_updates(values[-1])
        return pa.record_batch(values, _shown_schema(task))


def could_stay(task: CopyTask) -> bool:
    """Whether a task's original might need no copy, so that `can_stay` is worth asking."""
    is_whole = not (task.without or task.is_difference)
    return is_whole and task.spec.may_leave_originals and not task.is_strict


def can_stay(task: CopyTask, stored: pa.Schema) -> bool:
    """Whether an original with this Parquet schema is plain enough to go out as it is."""
    return is_stored_plainly(stored, _columns(task))


def reading_of(task: CopyTask) -> Hashable:
    """Gives a key that is equal for those tasks of one file that can share a reading of it."""
    spec, vectors = task.spec, (task.without, task.only)
    inputs = spec.row_test.inputs if spec.row_test else None
    how = (spec.source.maps_by_id, spec.source.partition_columns, tuple(task.partition.items()))
    return (*_columns(task),), inputs, how, task.is_difference, *(v and v.dv_id for v in vectors)


def choose_rows(
    tasks: Sequence[CopyTask], marked: BitMap64, source: BinaryIO, chosen: Sequence[BitMap64]
) -> Iterator[None]:
    """Adds to each task's bitmap the rows that its filter keeps, and yields after each batch.

    `marked` has the rows to keep of a difference, or else those to drop. Positions count only the
    rows that are left by that.
    """
    tests = [task.spec.row_test for task in tasks if task.spec.row_test]
    inputs, start = tests[0].inputs or (_ROW_COUNTER,), 0
    for batch in _batches(_opened(tasks[0], source), tasks[0], inputs, marked):
        positions = pa.arange(start, start + len(batch)).cast(pa.uint64())
        start += len(batch)
        if len(tests) >= _TESTS_WORTH_GROUPING and all(c.type in ORDERED for c in inputs):
            batch, positions = _grouped(batch, positions)
        values = {column.name: each for column, each in zip(inputs, batch.columns, strict=True)}
        for test, rows in zip(tests, chosen, strict=True):
            passing = test.keeps(values)
            passing = pa.repeat(passing, len(batch)) if isinstance(passing, pa.Scalar) else passing
            kept = positions.filter(passing)
            if pa.types.is_list(kept.type):
                kept = kept.flatten()
            if len(kept):
                data = kept.buffers()[1][8 * kept.offset : 8 * (kept.offset + len(kept))]
                rows |= BitMap64(array("Q", data.to_pybytes()))
        yield


def write_copies(outputs: Sequence[Output], marked: BitMap64, source: BinaryIO) -> Iterator[None]:
    """Writes the copies of tasks that share a reading, and yields after each step."""
    task = outputs[0].task
    file, start = _opened(task, source), 0
    with ExitStack() as stack:
        writers = [stack.enter_context(_writer(output, file)) for output in outputs]
        writing = stack.enter_context(threads.own_threads(1))
        written = writing.submit(lambda: None)

        def write(output: Output, writer: pq.ParquetWriter, least_bytes: int) -> bool:
            nonlocal written
            if (rows := output.row_group(least_bytes)) is not None:
                written.result()  # One row group is written while the next is made.
                written = writing.submit(writer.write_batch, rows)
            return rows is not None

        for batch in _batches(file, task, _columns(task), marked):
            for index, rows in _shared_out(batch, start, outputs):
                outputs[index].add(rows)
                if write(outputs[index], writers[index], _LEAST_GROUP_BYTES):
                    yield
            start += len(batch)
            yield
        for output, writer in zip(outputs, writers, strict=True):
            write(output, writer, 0)
            yield
        written.result()


def write_copy(
    task: CopyTask, marked: BitMap64, source: BinaryIO, target: BinaryIO
) -> Iterator[None]:
    """Chooses the rows of one task and writes its copy, and yields after each step."""
    rows = BitMap64() if task.spec.row_test else None
    if rows is not None:
        yield from choose_rows([task], marked, source, [rows])
    yield from write_copies([Output(task, target, rows)], marked, source)


def described(target: BinaryIO, spec: CopySpec) -> Copy:
    """Gives what the manifest says of a copy that has just been written, and rewinds the file."""
    size, footer = target.tell(), pq.read_metadata(target)
    target.seek(0)
    if not footer.num_rows:
        return Copy(None, 0, 0, None)
    return Copy(None, size, footer.num_rows, statistics_of(footer, spec.configuration.schema))


def _shared_out(
    batch: pa.RecordBatch, start: int, outputs: Sequence[Output]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yields each output's index with its rows of a batch that starts at this position."""
    waiting: dict[int, pa.Array] = {}

    def taken() -> Iterator[tuple[int, pa.RecordBatch]]:
        # Taking many outputs' rows at once is far kinder to the processor's cache.
        rows, offset = batch.take(pa.concat_arrays([*waiting.values()])), 0
        for index, positions in waiting.items():
            # A copy, as a slice would keep all the others' rows in memory.
            yield index, pa.concat_batches([rows.slice(offset, len(positions))])
            offset += len(positions)
        waiting.clear()

    for index, output in enumerate(outputs):
        if output.rows is None:
            yield index, batch
        elif len(positions := positions_among(output.rows, start, len(batch))):
            waiting[index] = positions
            if sum(map(len, waiting.values())) >= len(batch):
                yield from taken()
    if waiting:
        yield from taken()


def _grouped(batch: pa.RecordBatch, positions: pa.Array) -> tuple[pa.RecordBatch, pa.Array]:
    """Gives the distinct rows of a batch, and for each a list of the positions at which it is."""
    keys = [str(number) for number in range(batch.num_columns)]
    table = pa.table([*batch.columns, positions], [*keys, "at"])
    groups = table.group_by(keys, use_threads=False).aggregate([("at", "list")]).combine_chunks()
    return groups.select(keys).to_batches()[0], groups["at_list"].chunk(0)


def _opened(task: CopyTask, source: BinaryIO) -> DataFile:
    logged = task.spec.source
    partition = {c: task.partition.get(c.physical_name) for c in logged.partition_columns}
    return DataFile(source, partition, by_id=logged.maps_by_id)


def _batches(
    file: DataFile, task: CopyTask, columns: Sequence[Column], marked: BitMap64
) -> Iterator[pa.RecordBatch]:
    return filter(len, file.batches(columns, marked, keep_marked=task.is_difference))


def _writer(output: Output, file: DataFile) -> pq.ParquetWriter:
    fitting = len(output.rows) // 2 if output.rows else _DICTIONARY_BYTES
    writer = parquet_writer(
        output.target,
        _shown_schema(output.task),
        store_schema=False,
        dictionary_pagesize_limit=min(_DICTIONARY_BYTES, max(_LEAST_DICTIONARY_BYTES, fitting)),
        data_page_version="1.0",  # Iceberg's Spark reader fails on booleans in later pages.
    )
    writer.add_key_value_metadata(file.calendar.notes_once_rebased)
    return writer


def _columns(task: CopyTask) -> list[Column]:
    return [*task.spec.columns, *([CHANGE_TYPE] if task.is_change_file else [])]


def _shown_schema(task: CopyTask) -> pa.Schema:
    if task.spec.keeps_layout:
        return pa.schema(map(arrow_field_with_ids, _columns(task)))
    return arrow_schema(map(task.spec.presentation.shown, _columns(task)))


def _without_updates(kinds: pa.Array) -> pa.Array:
    """Turns the images of updates into deletes and inserts.

    One image of an update may be filtered out, and nothing says which two belong together.
    """
    kinds = pc.replace_substring(kinds, "update_preimage", "delete")
    return pc.replace_substring(kinds, "update_postimage", "insert")
