"""Writes a pack: all the small slices of one original, end to end, and their index. It blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from pyroaring import BitMap64

from sharing_server.rewrite.copy_format import (
    LEAST_GROUP_BYTES,
    CopyFormat,
    Original,
    RowGroupBuilder,
)
from sharing_server.rewrite.pack_index import NO_SLICE, PackedSlice, PackIndex
from sharing_server.rewrite.pack_spec import PackMember
from sharing_server.rewrite.slice_sorting import SliceSorter, SortedRows, TooManySlices, runs_of
from sharing_server.rewrite.statistics import statistics_of_runs
from sharing_server.rewrite.store import DIGEST_BYTES
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.storage.scratch import scratch_file

LARGEST_SLICE_BYTES = 4 << 20

_HELD_BYTES = 8 << 20
_SURELY_ONE_GROUP = LEAST_GROUP_BYTES // 2
_SLICES_PER_STEP = 16
_OVERHEAD_PER_PART = 512
_OVERHEAD_PER_LEAF = 128


class _ShownSlices(NamedTuple):
    """Some slices' rows as their recipients get them, one after the other."""

    rows: pa.RecordBatch
    spans: dict[str, range]
    """By each one's key, where its rows were in their bucket."""


def write_pack(
    task: CopyTask,
    members: Sequence[PackMember],
    *,
    marked: BitMap64,
    source: BinaryIO,
    target: BinaryIO,
    scratch: Path,
) -> Iterator[None]:
    """Writes the pack of a task's original, and yields after each step.

    `members` count only if the pack is by member. `marked` is as for `Original`.
    """
    spec, test = task.spec.pack, task.spec.row_test
    assert spec and test
    by_slice: dict[str, list[PackMember]] = defaultdict(list)
    for member in members:
        by_slice[member.slice].append(member)
    original = Original(task, marked, source)
    writer = _SliceWriter(task, CopyFormat(task, original), target)
    with scratch_file(scratch) as numbers, scratch_file(scratch) as spill:
        sorter = SliceSorter(original, numbers, spill)
        try:
            yield from sorter.count(
                spec.slicing, test.inputs, by_slice if spec.is_by_member else None
            )
        except TooManySlices:
            target.write(PackIndex.of({}, names_all_values=False).encoded())
            return
        yield from sorter.deal(writer.format.columns)
        for bucket in sorter.buckets():
            # Slices that cannot be written are left out. Each recipient then tries its own rows,
            # so that none is refused for a value of another's.
            with suppress(ValueError, pa.ArrowNotImplementedError):
                yield from writer.write(bucket, by_slice if spec.is_by_member else None)
    entries: dict[str, PackedSlice | None] = dict.fromkeys(sorter.slices)
    if spec.is_by_member:
        entries = {each.key: None if each.slice in sorter.slices else NO_SLICE for each in members}
    index = PackIndex.of(entries | writer.written, names_all_values=not spec.is_by_member)
    target.write(index.encoded())


class _SliceWriter:
    """Appends slices to a pack, each with the very bytes that a copy of its own would have."""

    def __init__(self, task: CopyTask, format: CopyFormat, target: BinaryIO) -> None:
        self.format, self._spec, self._target = format, task.spec, target
        self.written: dict[str, PackedSlice] = {}
        self._size = 0
        leaves = sum(1 for column in format.columns for _ in column.walk())
        self._overhead_per_part = _OVERHEAD_PER_PART + _OVERHEAD_PER_LEAF * leaves

    def write(
        self, bucket: SortedRows, members: dict[str, list[PackMember]] | None
    ) -> Iterator[None]:
        for shown in self._shown(bucket, members):
            keys, spans, start = [*shown.spans], [*shown.spans.values()], 0
            schema = self._spec.configuration.schema
            stats = statistics_of_runs(shown.rows, [*map(len, spans)], schema)
            for index, span in enumerate(spans):
                if index % _SLICES_PER_STEP == 0:
                    yield
                    last = spans[index : index + _SLICES_PER_STEP][-1]
                    are_small = self._fits_one_group(bucket, range(span.start, last.stop))
                groups = [len(span)] if are_small else self._row_groups(bucket, span)
                content = self._encoded(shown.rows.slice(start, len(span)), groups)
                self._append(keys[index], content, len(span), stats[index])
                start += len(span)

    def _append(self, key: str, content: pa.Buffer, rows: int, stats: str) -> None:
        if content.size <= LARGEST_SLICE_BYTES:
            digest = sha256(content).digest()[:DIGEST_BYTES].hex()
            self.written[key] = PackedSlice(self._size, content.size, rows, digest, stats)
            self._size += self._target.write(content)

    def _shown(
        self, bucket: SortedRows, members: dict[str, list[PackMember]] | None
    ) -> Iterator[_ShownSlices]:
        presentation = self._spec.presentation
        if members is None:
            yield _ShownSlices(self.format.shown(bucket.rows, presentation), bucket.slices)
            return
        held, spans, held_bytes = [], {}, 0
        for name, span in bucket.slices.items():
            for member in members[name]:
                rows = bucket.rows.slice(span.start, len(span))
                held.append(self.format.shown(rows, presentation.with_hash_key(member.hash_key)))
                spans[member.key] = span
                held_bytes += held[-1].nbytes
                if held_bytes > _HELD_BYTES:
                    yield _ShownSlices(pa.concat_batches(held), spans)
                    held, spans, held_bytes = [], {}, 0
        if held:
            yield _ShownSlices(pa.concat_batches(held), spans)

    def _fits_one_group(self, bucket: SortedRows, span: range) -> bool:
        """Whether it is plain that no slice among some rows has a second row group."""
        overhead = min(len(span), bucket.batch_count) * self._overhead_per_part
        size: int = bucket.rows.slice(span.start, len(span)).nbytes
        return size + overhead < _SURELY_ONE_GROUP

    def _row_groups(self, bucket: SortedRows, span: range) -> list[int]:
        """Gives the number of rows in each of a slice's row groups."""
        if self._fits_one_group(bucket, span):
            return [len(span)]
        rows = bucket.rows.slice(span.start, len(span))
        builder, groups = RowGroupBuilder(), []
        for part in runs_of(bucket.batch_numbers.slice(span.start, len(span))).values():
            builder.add_part(rows.slice(part.start, len(part)))
            groups.append(builder.take())
        return [len(group) for group in (*groups, builder.take(0)) if group is not None]

    def _encoded(self, rows: pa.RecordBatch, groups: Sequence[int]) -> pa.Buffer:
        content, start = pa.BufferOutputStream(), 0
        with self.format.writer(content, len(rows)) as writer:
            for count in groups:
                writer.write_batch(rows.slice(start, count))
                start += count
        return content.getvalue()
