"""Turns one Parquet file into its plain copies, a batch at a time. Everything here blocks.

Tasks that differ only in their filters' values and their masks' keys share one reading of the file.
A copy's bytes do not depend on which others were written beside it.
"""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server import threads
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import ORDERED
from sharing_server.rewrite.copy_format import (
    LEAST_GROUP_BYTES,
    CopyFormat,
    Original,
    RowGroupBuilder,
    columns_of,
)
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.statistics import statistics_of
from sharing_server.rewrite.tasks import Copy, CopyTask
from sharing_server.rows.columns import is_stored_plainly
from sharing_server.rows.data_file import positions_among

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


def could_stay(task: CopyTask) -> bool:
    """Whether a task's original might need no copy, so that `can_stay` is worth asking."""
    is_whole = not (task.without or task.is_difference)
    return is_whole and task.spec.may_leave_originals and not task.is_strict


def can_stay(task: CopyTask, stored: pa.Schema) -> bool:
    """Whether an original with this Parquet schema is plain enough to go out as it is."""
    return is_stored_plainly(stored, columns_of(task))


def reading_of(task: CopyTask) -> Hashable:
    """Gives a key that is equal for those tasks of one file that can share a reading of it."""
    spec, vectors = task.spec, (task.without, task.only)
    inputs = spec.row_test.inputs if spec.row_test else None
    how = (spec.source.maps_by_id, spec.source.partition_columns, tuple(task.partition.items()))
    return (*columns_of(task),), inputs, how, task.is_difference, *(v and v.dv_id for v in vectors)


def choose_rows(
    tasks: Sequence[CopyTask], marked: BitMap64, source: BinaryIO, chosen: Sequence[BitMap64]
) -> Iterator[None]:
    """Adds to each task's bitmap the rows that its filter keeps, and yields after each batch.

    `marked` has the rows to keep of a difference, or else those to drop. Positions count only the
    rows that are left by that.
    """
    tests = [task.spec.row_test for task in tasks if task.spec.row_test]
    inputs, start = tests[0].inputs or (_ROW_COUNTER,), 0
    for batch in Original(tasks[0], marked, source).batches(inputs):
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
    original, start = Original(outputs[0].task, marked, source), 0
    formats = [CopyFormat(output.task, original) for output in outputs]
    groups = [RowGroupBuilder() for _ in outputs]
    with ExitStack() as stack:
        writers = [
            stack.enter_context(format.writer(each.target, len(each.rows) if each.rows else None))
            for each, format in zip(outputs, formats, strict=True)
        ]
        writing = stack.enter_context(threads.own_threads(1))
        written = writing.submit(lambda: None)

        def write(index: int, least_bytes: int) -> bool:
            nonlocal written
            if (rows := groups[index].take(least_bytes)) is None:
                return False
            shown = formats[index].shown(rows, outputs[index].task.spec.presentation)
            written.result()  # One row group is written while the next is made.
            written = writing.submit(writers[index].write_batch, shown)
            return True

        for batch in original.batches(formats[0].columns):
            for index, rows in _shared_out(batch, start, outputs):
                if outputs[index].rows is None:
                    groups[index].add_whole(rows)
                else:
                    groups[index].add_part(rows)
                if write(index, LEAST_GROUP_BYTES):
                    yield
            start += len(batch)
            yield
        for index in range(len(outputs)):
            write(index, 0)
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
            yield index, rows.slice(offset, len(positions))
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
