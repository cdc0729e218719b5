"""Rows waiting to be deleted. With no primary key, a row is known by all of its values, and
deleting it once takes away one of its copies."""

from collections import Counter
from hashlib import blake2b
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_SIEVE_COLUMNS = 3


class RowBag:
    """A multiset of rows."""

    def __init__(self, rows: pa.Table) -> None:
        self._wanted = Counter(_digests(rows))
        comparable = {
            field.name: pc.unique(rows[field.name])
            for field in rows.schema
            if not (pa.types.is_nested(field.type) or pa.types.is_floating(field.type))
        }
        # A few columns of many values rule most rows out before any reaches Python.
        names = sorted(comparable, key=lambda name: -len(comparable[name]))[:_SIEVE_COLUMNS]
        self._sieve = {name: comparable[name] for name in names}
        self._schema = rows.schema

    def __len__(self) -> int:
        return self._wanted.total()

    def take_from(self, path: Path) -> pa.Table | None:
        """Takes the bag's rows out of a file's. Gives what is left, or None if it had none."""
        if not self:
            return None
        with pq.ParquetFile(path) as file:
            suspects = pa.repeat(True, file.metadata.num_rows)
            sieved = file.read(list(self._sieve))
            for name, values in self._sieve.items():
                suspects = pc.and_(suspects, pc.is_in(sieved[name], values).combine_chunks())
            if not suspects.true_count:
                return None
            rows = file.read().cast(self._schema)
        found = pa.array(map(self._take, _digests(rows.filter(suspects))), pa.bool_())
        if not found.true_count:
            return None
        return rows.filter(pc.invert(pc.replace_with_mask(suspects, suspects, found)))

    def _take(self, digest: bytes) -> bool:
        if is_wanted := self._wanted[digest] > 0:
            self._wanted[digest] -= 1
        return is_wanted


def _digests(rows: pa.Table) -> list[bytes]:
    # Unlike ==, a repr holds that NaN is NaN.
    return [
        blake2b(ascii(row).encode(), digest_size=20).digest()
        for batch in rows.to_batches(4096)
        for row in batch.to_pylist()
    ]
