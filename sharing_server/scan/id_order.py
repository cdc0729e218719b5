"""Files in the order of their ids, the one order on which all replicas agree.

The log's own order changes with every checkpoint, so pages and limits cannot use it.
"""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.statistics.json_stats import live_rows

_FIRST_GUESS = 16


@dataclass(frozen=True)
class IdOrder:
    """Orders files by their ids under one hash, and picks runs of them."""

    algorithm: str

    def ids(self, batch: FileBatch) -> pa.Array:
        return batch.digests(self.algorithm)

    def last_id(self, files: FileSet) -> str:
        """The last id of files that are in order, in hexadecimal. "" comes before every id."""
        return self.ids(files.parts[-1].batch)[-1].as_py().hex() if len(files) else ""

    def after(self, files: FileSet, id: str) -> FileSet:
        return files.where(lambda batch: self.later_than(self.ids(batch), id))

    def until(self, files: FileSet, id: str) -> FileSet:
        return files.where(lambda batch: pc.invert(self.later_than(self.ids(batch), id)))

    @staticmethod
    def later_than(ids: pa.Array, id: str) -> pa.Array:
        return pc.greater(ids.cast(pa.binary()), pa.scalar(bytes.fromhex(id), pa.binary()))

    def first(self, files: FileSet, count: int) -> FileSet:
        """The files with the lowest ids, in order."""
        if len(files) > count:
            ids = pa.concat_arrays([part.pick(self.ids(part.batch)) for part in files])
            lowest = ids.take(pc.bottom_k_unstable(ids, count))
            files = self.until(files, pc.max(lowest).as_py().hex())
        if not len(files):
            return files
        ids = pa.concat_arrays([part.pick(self.ids(part.batch)) for part in files])
        rows = pa.concat_batches([part.pick(part.batch.rows) for part in files])
        return FileSet([MaskedBatch(FileBatch(rows.take(pc.sort_indices(ids))))])

    def limit_id(self, files: FileSet, rows: int) -> str | None:
        """The id by which the files are sure to hold so many live rows; None if they never are."""
        if not rows:
            return ""
        count = _FIRST_GUESS
        while len(files):
            batch = self.first(files, count).parts[0].batch
            enough = pc.index(pc.greater_equal(pc.cumulative_sum(live_rows(batch)), rows), True)
            if enough.as_py() >= 0:
                return str(self.ids(batch)[enough.as_py()].as_py().hex())
            if count >= len(files):
                break
            count *= _FIRST_GUESS
        return None

    def fingerprint(self, files: FileSet) -> str:
        """A text that is equal for equal sets of files, in whatever order."""
        total = 0
        for part in files:
            ids = part.pick(self.ids(part.batch))
            count = len(ids) * ids.type.byte_width // 8
            total += pc.sum(
                pa.Array.from_buffers(pa.uint64(), count, [None, ids.buffers()[1]])
            ).as_py()
        return f"{len(files)}:{total % 2**64:x}"
