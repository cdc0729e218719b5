"""Files in the order of their ids, the one order on which all replicas agree.

The log's own order changes with every checkpoint, so pages and limits cannot use it.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, Keep, MaskedBatch
from sharing_server.delta.statistics.json_stats import live_rows
from sharing_server.turns import turn

SORTED_BYTES = 32 << 20
"""The most bytes that are copied out of a set to be put in order."""

_FIRST_GUESS = 16
_MOST_FILES_TO_MEET_A_LIMIT = 250_000
# Taking so many more rows from a batch costs about as much as turning to it at all.
_ROWS_AHEAD_PER_BATCH = 256
_KEPT_PAGES_BYTES = 160 << 20
_SHORTEST_KEPT_PAGE = 500
_PREFIX_BYTES = 8
BEYOND_EVERY_ID = b"\xff" * 33


@dataclass(frozen=True)
class _Run:
    """All files of a set from after one id up to another, in order."""

    algorithm: str
    after: bytes
    batch: FileBatch
    is_last: bool

    @property
    def nbytes(self) -> int:
        return self.batch.nbytes

    def start_after(self, id: bytes) -> int:
        return _count_up_to(self.batch.digests(self.algorithm), id)


@dataclass(frozen=True)
class IdOrder:
    """Orders files by their ids under one hash, and picks runs of them.

    Each batch keeps its ids sorted, and ids are spread evenly. So a run of about the right length
    is found by two binary searches in each batch, however many files there are.
    """

    algorithm: str

    def ids(self, batch: FileBatch) -> pa.Array:
        return batch.digests(self.algorithm)

    def last_id(self, files: FileSet) -> str:
        """Gives the last id of files that are in order, in hexadecimal. "" precedes every id."""
        return self.ids(files.parts[-1].batch)[-1].as_py().hex() if len(files) else ""

    def after(self, files: FileSet, id: str) -> FileSet:
        """Keeps the files whose ids come after one, which is in hexadecimal."""
        return files.where(lambda batch: self.later_than(self.ids(batch), id))

    def until(self, files: FileSet, id: str) -> FileSet:
        """Keeps the files whose ids are no later than one, which is in hexadecimal."""

        def keep(batch: FileBatch) -> Keep:
            rows = self._rows_between(batch, b"", bytes.fromhex(id))
            return (
                len(rows) > 0 and pc.inverse_permutation(rows, max_index=len(batch) - 1).is_valid()
            )

        return files.where(keep)

    @staticmethod
    def later_than(ids: pa.Array, id: str) -> pa.Array:
        return pc.greater(ids.cast(pa.binary()), pa.scalar(bytes.fromhex(id), pa.binary()))

    def first(self, files: FileSet, count: int) -> FileSet:
        """Gives the files with the lowest ids, in order."""
        return self.page(files, "", count)[0]

    def page(self, files: FileSet, after: str, count: int) -> tuple[FileSet, bool]:
        """Gives the next files after an id, in order, and whether any follow them."""
        if not len(files):
            return files, False
        key = (self.algorithm, after, count)
        page, has_more = files.pages.get(key) or self._cut(files, bytes.fromhex(after), count)
        # A page remembers its signatures, for the next reader. That pays if all pages can be kept.
        if count >= _SHORTEST_KEPT_PAGE and max(files.row_bytes, files.nbytes) < _KEPT_PAGES_BYTES:
            files.pages[key] = page, has_more
        return FileSet([MaskedBatch(page)]), has_more

    def _cut(self, files: FileSet, id: bytes, count: int) -> tuple[FileBatch, bool]:
        for run in list(files.read_ahead):
            if run.algorithm == self.algorithm and run.after <= id:
                start = run.start_after(id)
                if run.is_last or start + count < len(run.batch):
                    break
        else:
            ahead = min(_ROWS_AHEAD_PER_BATCH * len(files.parts), rows_that_fit(files)) if id else 0
            run, start = self._run(files, id, max(count + 1, ahead)), 0
            if len(run.batch) > 2 * count:
                files.read_ahead.append(run)
        page = FileBatch(run.batch.rows.slice(start, count))
        page.remember_digests(self.algorithm, self.ids(run.batch).slice(start, count))
        return page, start + count < len(run.batch)

    def between(self, files: FileSet, after: bytes, until: bytes) -> FileBatch | None:
        """Gives the files from after one id up to another, in order. None if there are none."""
        picks = [(part.batch, self._live_between(part, after, until)) for part in files]
        picks = [pick for pick in picks if len(pick[1])]
        return self._gathered(picks, after, is_last=False).batch if picks else None

    def limit_id(self, files: FileSet, rows: int) -> str | None:
        """Finds the id by which the files are sure to hold so many live rows.

        None if they never are, or only after so many files that a limit saves little.
        """
        after, count, seen = "", _FIRST_GUESS, 0
        while rows and seen < min(len(files), _MOST_FILES_TO_MEET_A_LIMIT):
            count = min(count, rows_that_fit(files), _MOST_FILES_TO_MEET_A_LIMIT - seen)
            page = self.page(files, after, count)[0]
            batch = page.parts[0].batch
            sums = pc.cumulative_sum(live_rows(batch))
            if (enough := pc.index(pc.greater_equal(sums, rows), True).as_py()) >= 0:
                return str(self.ids(batch)[enough].as_py().hex())
            after, rows = self.last_id(page), rows - sums[-1].as_py()
            count, seen = count * _FIRST_GUESS, seen + len(batch)
        return None if rows else ""

    def fingerprint(self, files: FileSet) -> str:
        """Gives a text that is equal for equal sets of files, in whatever order."""
        total = 0
        for part in files:
            ids = part.pick(self.ids(part.batch))
            start, count = (n * ids.type.byte_width // 8 for n in (ids.offset, len(ids)))
            words = pa.Array.from_buffers(
                pa.uint64(), count, [None, ids.buffers()[1]], offset=start
            )
            total += pc.sum(words).as_py()
        return f"{len(files)}:{total % 2**64:x}"

    def _run(self, files: FileSet, after: bytes, count: int) -> _Run:
        """Gathers at least `count` files after an id, or all that there are."""
        if len(files) <= count:  # Few enough to hash anew, and leave their batches alone.
            batch = FileBatch.concat(part.pick(part.batch.rows) for part in files)
            ids = self.ids(batch)
            rows = pc.indices_nonzero(self.later_than(ids, after.hex()))
            return self._ordered(batch.rows, ids, rows, after, is_last=True)

        start = int.from_bytes(after[:_PREFIX_BYTES].ljust(_PREFIX_BYTES, b"\0"))
        span = (count + 3 * math.isqrt(count)) * 256**_PREFIX_BYTES // len(files)
        while True:
            is_last = start + span >= 256**_PREFIX_BYTES
            until = BEYOND_EVERY_ID if is_last else (start + span).to_bytes(_PREFIX_BYTES)
            picks = [(part.batch, self._live_between(part, after, until)) for part in files]
            if is_last or sum(len(rows) for _, rows in picks) >= count:
                break
            span *= 2
        return self._gathered([pick for pick in picks if len(pick[1])] or picks[:1], after, is_last)

    def _gathered(
        self, picks: list[tuple[FileBatch, pa.Array]], after: bytes, is_last: bool
    ) -> _Run:
        with turn():
            ids = pa.concat_arrays([self.ids(batch).take(rows) for batch, rows in picks])
            gathered = pa.concat_batches([batch.rows.take(rows) for batch, rows in picks])
            return self._ordered(gathered, ids, pa.arange(0, len(ids)), after, is_last)

    def _ordered(
        self, rows: pa.RecordBatch, ids: pa.Array, wanted: pa.Array, after: bytes, is_last: bool
    ) -> _Run:
        order = wanted.take(pc.sort_indices(ids.take(wanted)))
        batch = FileBatch(rows.take(order)).remember_digests(self.algorithm, ids.take(order))
        return _Run(self.algorithm, after, batch, is_last)

    def _live_between(self, part: MaskedBatch, after: bytes, until: bytes) -> pa.Array:
        rows = self._rows_between(part.batch, after, until)
        return rows if part.mask is None or not len(rows) else rows.filter(part.mask.take(rows))

    def _rows_between(self, batch: FileBatch, after: bytes, until: bytes) -> pa.Array:
        def derive() -> pa.Array:
            with turn():
                return pc.sort_indices(self.ids(batch)).cast(pa.int32())

        order = batch.derived(("id order", self.algorithm), derive)
        assert order is not None
        ids = self.ids(batch)
        return order[_count_up_to(ids, after, order) : _count_up_to(ids, until, order)]


def bounds_of_part(part: int, parts: int) -> tuple[bytes, bytes]:
    """Gives the bounds, for `between`, of one of so many equal parts of all possible ids."""
    low, high = (n * 256**_PREFIX_BYTES // parts for n in (part, part + 1))
    until = BEYOND_EVERY_ID if part + 1 == parts else high.to_bytes(_PREFIX_BYTES)
    return low.to_bytes(_PREFIX_BYTES), until


def rows_that_fit(files: FileSet) -> int:
    """Says how many of a set's files may be put in order at once."""
    return max(1, SORTED_BYTES * len(files) // max(1, files.row_bytes))


def _count_up_to(ids: pa.Array, id: bytes, order: pa.Array | None = None) -> int:
    """Counts the ids that are no later than one.

    `order` has their positions, unless they are sorted.
    """
    width, data = ids.type.byte_width, memoryview(ids.buffers()[1]).cast("B")
    data = data[ids.offset * width :]
    rows = (
        range(len(ids))
        if order is None
        else memoryview(order.buffers()[1]).cast("B")[: 4 * len(order)].cast("i")
    )
    return bisect_right(rows, id, key=lambda row: data[row * width : (row + 1) * width].tobytes())
