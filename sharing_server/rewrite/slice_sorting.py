"""Sorts the rows of one original by slice, in bounded memory. Everything here blocks.

One pass over the filter's columns numbers the slices and counts their rows. A second deals the rows
into buckets of a few MiB, in a scratch file. Each bucket is then sorted in memory.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.schema.columns import Column
from sharing_server.policy.slicing import Slicing
from sharing_server.rewrite.copy_format import Original
from sharing_server.storage.scratch import write_sparing_the_disk

MOST_SLICES = 32_768
"""The most values of one original that are packed. With more, packs would be mostly footers."""

_BUCKET_BYTES = 8 << 20
_LARGEST_BUCKET_BYTES = 40 << 20
_NUMBER = pa.int32()


class TooManySlices(Exception):
    """An original has more than MOST_SLICES values."""


class _Spilled(NamedTuple):
    offset: int
    size: int


@dataclass(frozen=True)
class SortedRows:
    """The rows of some slices, each slice's together and in the order of the original."""

    rows: pa.RecordBatch
    slices: dict[str, range]
    batch_numbers: pa.Array
    """For each row, which batch of the original it was in."""
    batch_count: int


class SliceSorter:
    """Sorts one original. Call `count`, `deal` and `buckets` in turn; the first two yield steps."""

    def __init__(self, original: Original, numbers: BinaryIO, spill: BinaryIO) -> None:
        """Takes two scratch files, for each row's slice and for the buckets."""
        self._original, self._numbers, self._spill = original, numbers, spill
        self.slices: dict[str, int] = {}
        """The number of each slice that has rows."""
        self._counts = Counter[int]()
        self._buckets: dict[int, list[_Spilled]] = defaultdict(list)
        self._schema = pa.schema([])

    def count(
        self, slicing: Slicing, inputs: Sequence[Column], wanted: Collection[str] | None
    ) -> Iterator[None]:
        """Finds the slices that have rows, among those that are `wanted` or else among all."""
        for batch in self._original.batches(inputs):
            names, places = slicing.slices_of(
                dict(zip(batch.schema.names, batch.columns, strict=True))
            )
            numbers = [
                self.slices.setdefault(name, len(self.slices))
                if wanted is None or name in wanted
                else -1
                for name in names
            ]
            if wanted is None and len(self.slices) > MOST_SLICES:
                raise TooManySlices
            by_row = pa.array(numbers, _NUMBER).take(places).fill_null(-1)
            self._counts.update(dict(zip(*_counted(by_row), strict=True)))
            write_sparing_the_disk(self._numbers, by_row.buffers()[1][: 4 * len(by_row)])
            yield
        del self._counts[-1]

    def deal(self, columns: Sequence[Column]) -> Iterator[None]:
        """Deals the rows into buckets. It leaves out any slice that would fill one by itself."""
        self._numbers.seek(0)
        bucket_of = None
        for index, batch in enumerate(self._original.batches(columns) if self.slices else ()):
            if bucket_of is None:
                bucket_of = self._bucket_of_each_slice(batch.nbytes / len(batch))
            content = pa.py_buffer(self._numbers.read(4 * len(batch)))
            numbers = pa.Array.from_buffers(_NUMBER, len(batch), [None, content])
            buckets = bucket_of.take(pc.add(numbers, 1))
            order = pc.array_sort_indices(buckets)[: len(batch) - buckets.null_count]
            rows = batch.append_column("slice", numbers).take(order)
            rows = rows.append_column("batch", pa.repeat(pa.scalar(index, _NUMBER), len(rows)))
            self._schema = rows.schema
            for bucket, span in runs_of(buckets.take(order)).items():
                message = rows.slice(span.start, len(span)).serialize()
                self._buckets[bucket].append(_Spilled(self._spill.tell(), message.size))
                write_sparing_the_disk(self._spill, message)
            yield

    def buckets(self) -> Iterator[SortedRows]:
        """Yields each bucket. It leaves out one whose rows are far larger than the first batch."""
        names = [*self.slices]
        for parts in self._buckets.values():
            if sum(part.size for part in parts) <= _LARGEST_BUCKET_BYTES:
                rows = pa.concat_batches([*map(self._read, parts)])
                rows = rows.take(pc.array_sort_indices(rows.columns[-2]))
                *_, numbers, batch_numbers = rows.columns
                slices = {names[number]: span for number, span in runs_of(numbers).items()}
                rows = rows.select(range(rows.num_columns - 2))
                yield SortedRows(rows, slices, batch_numbers, len(parts))

    def _bucket_of_each_slice(self, row_bytes: float) -> pa.Array:
        """Gives each slice's bucket, by its number plus one. Null stands for none."""
        sizes = [self._counts[number] * row_bytes for number in range(len(self.slices))]
        ends = accumulate(size if size <= _BUCKET_BYTES else 0 for size in sizes)
        buckets = [
            int(end // _BUCKET_BYTES) if size <= _BUCKET_BYTES else None
            for size, end in zip(sizes, ends, strict=True)
        ]
        return pa.array([None, *buckets], _NUMBER)

    def _read(self, part: _Spilled) -> pa.RecordBatch:
        self._spill.seek(part.offset)
        return pa.ipc.read_record_batch(self._spill.read(part.size), self._schema)


def runs_of(numbers: pa.Array) -> dict[int, range]:
    """Gives the rows that each number has, in an array that is sorted."""
    encoded = pc.run_end_encode(numbers)
    ends = encoded.run_ends.to_pylist()
    return dict(zip(encoded.values.to_pylist(), map(range, [0, *ends], ends), strict=True))


def _counted(numbers: pa.Array) -> tuple[list[int], list[int]]:
    distinct, counts = numbers.value_counts().flatten()
    return distinct.to_pylist(), counts.to_pylist()
