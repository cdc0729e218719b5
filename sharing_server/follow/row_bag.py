"""Rows waiting to be deleted. With no primary key, a row is known by all of its values, and
deleting it once takes away one of its copies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import compress, islice

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from sharing_server.delta.schema.columns import Column
from sharing_server.rows.data_file import DataFile
from sharing_server.rows.raw_values import raw

_SIEVE_COLUMNS = 2
_ROWS_AT_A_TIME = 4096


class RowBag:
    """A multiset of rows."""

    def __init__(self, rows: pa.Table) -> None:
        self._wanted = Counter(each for batch in rows.to_batches() for each in _digests(batch))
        self._values = {
            field.name: pc.unique(rows[field.name])
            for field in rows.schema
            if not (pa.types.is_nested(field.type) or pa.types.is_floating(field.type))
        }
        self.schema = rows.schema

    def __len__(self) -> int:
        return self._wanted.total()

    def take_from_file(self, file: DataFile, columns: Sequence[Column]) -> BitMap64:
        """Takes out of the bag the rows that a file has, and gives their positions in it."""
        candidates, found = self._sieved(file, columns), BitMap64()
        positions = iter(candidates)
        for batch in file.batches(columns, candidates, keep_marked=True):
            here = list(islice(positions, len(batch)))
            found.update(compress(here, self.take(batch).to_pylist()))
        return found

    def take(self, rows: pa.RecordBatch) -> pa.Array:
        """Takes these rows out of the bag, and tells for each whether it was there."""
        candidates = self._might_hold(rows)
        found = pa.array(map(self._take_one, _digests(rows.filter(candidates))), pa.bool_())
        return pc.replace_with_mask(candidates, candidates, found)

    def _sieved(self, file: DataFile, columns: Sequence[Column]) -> BitMap64:
        """Gives the positions of a file's rows that may be in the bag.

        A few small columns of many values rule most rows out before the others are read.
        """
        telling = sorted(
            (column for column in columns if column.name in self._values),
            key=lambda c: (-len(self._values[c.name]), self._values[c.name].nbytes),
        )
        candidates, start = BitMap64(), 0
        for batch in file.batches(telling[:_SIEVE_COLUMNS] or columns[:1]):
            candidates.update(
                pc.add(pc.indices_nonzero(self._might_hold(batch)), start).to_pylist()
            )
            start += len(batch)
        return candidates

    def _might_hold(self, rows: pa.RecordBatch) -> pa.Array:
        mask = pa.repeat(True, len(rows))
        for name in self._values.keys() & rows.schema.names:
            mask = pc.and_(mask, pc.is_in(rows[name], self._values[name]))
        return mask

    def _take_one(self, digest: bytes) -> bool:
        if is_wanted := self._wanted[digest] > 0:
            self._wanted[digest] -= 1
        return is_wanted


def _digests(rows: pa.RecordBatch) -> Iterator[bytes]:
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        columns = (raw(each).to_pylist() for each in rows.slice(start, _ROWS_AT_A_TIME).columns)
        # Unlike ==, a repr holds that NaN is NaN.
        for row in zip(*columns, strict=True):
            yield blake2b(ascii(row).encode(), digest_size=20).digest()
