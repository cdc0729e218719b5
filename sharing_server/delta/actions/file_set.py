"""A set of files, held as masks over shared batches so that narrowing it copies nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch


@dataclass(frozen=True)
class MaskedBatch:
    """Some rows of a batch, chosen by a mask so that the batch can be shared."""

    batch: FileBatch
    mask: pa.Array | None = None
    """Which rows count; None for all."""

    def __len__(self) -> int:
        return len(self.batch) if self.mask is None else int(self.mask.true_count)

    @cached_property
    def size(self) -> int:
        return int(pc.sum(self.pick(self.batch["size"])).as_py())

    @cached_property
    def has_deletion_vectors(self) -> bool:
        vectors = self.batch["dv_id"]
        return vectors.null_count < len(vectors) and bool(self.pick(vectors.is_valid()).true_count)

    def pick(self, column: pa.Array) -> pa.Array:
        """The rows that count, of anything that is as long as the batch."""
        return column if self.mask is None else column.filter(self.mask)

    def where(self, keep: pa.Array | None) -> "MaskedBatch":
        if keep is None or keep.true_count == len(keep):
            return self
        return MaskedBatch(self.batch, keep if self.mask is None else pc.and_(self.mask, keep))


@dataclass(frozen=True)
class Totals:
    """How many files there are, and their size in bytes."""

    files: int
    size: int


class FileSet:
    """Files in batches, in no particular order."""

    def __init__(self, parts: Iterable[MaskedBatch] = ()) -> None:
        self.parts = tuple(part for part in parts if len(part))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __iter__(self) -> Iterator[MaskedBatch]:
        return iter(self.parts)

    def where(self, keep: Callable[[FileBatch], pa.Array | None]) -> "FileSet":
        return FileSet(part.where(keep(part.batch)) for part in self.parts)

    def totals(self) -> Totals:
        return Totals(len(self), sum(part.size for part in self.parts))

    def has_deletion_vectors(self) -> bool:
        return any(part.has_deletion_vectors for part in self.parts)

    def pieces(self) -> list[FileBatch]:
        return [part.batch for part in self.parts]
