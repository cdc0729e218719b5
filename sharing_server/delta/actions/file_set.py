"""A set of files, held as masks over shared batches so that narrowing it copies nothing."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch

Keep: TypeAlias = pa.Array | Literal[False] | None
"""Which rows of a batch to keep: a mask, False for none of them, or None for all."""

_MOST_PAGERS = 3


@dataclass(frozen=True)
class MaskedBatch:
    """Some rows of a batch, chosen by a mask so that the batch can be shared."""

    batch: FileBatch
    mask: pa.Array | None = None
    """The mask of the rows that count; None for all."""

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        return len(self.batch) if self.mask is None else int(self.mask.true_count)

    @cached_property
    def size(self) -> int:
        if self.mask is None:
            return self.batch.summary.size
        return int(pc.sum(self.pick(self.batch["size"])).as_py())

    @cached_property
    def has_deletion_vectors(self) -> bool:
        if not self.batch.summary.has_deletion_vectors or self.mask is None:
            return self.batch.summary.has_deletion_vectors
        return bool(self.pick(self.batch["dv_id"].is_valid()).true_count)

    @property
    def row_bytes(self) -> int:
        """The bytes that its rows would roughly take, if they were copied out."""
        return len(self) * self.batch.summary.row_bytes

    def pick(self, column: pa.Array) -> pa.Array:
        """Picks the rows that count out of anything that is as long as the batch."""
        return column if self.mask is None else column.filter(self.mask)

    def where(self, keep: pa.Array | None) -> "MaskedBatch":
        """Narrows the rows by a further mask over the whole batch. None keeps them all."""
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
        self._count = sum(map(len, self.parts))
        self.read_ahead: deque[Any] = deque(maxlen=_MOST_PAGERS)
        """Rows that were gathered for pages to come. Each item has `nbytes`."""
        self.pages: dict[Hashable, tuple[FileBatch, bool]] = {}
        """Pages that were cut out of it, and whether files follow them."""

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[MaskedBatch]:
        return iter(self.parts)

    def where(self, keep: Callable[[FileBatch], Keep]) -> "FileSet":
        """Narrows the set to the rows that `keep` chooses in each batch."""
        kept = ((part, keep(part.batch)) for part in self.parts)
        return FileSet(part.where(rows) for part, rows in kept if rows is not False)

    def totals(self) -> Totals:
        return Totals(len(self), sum(part.size for part in self.parts))

    def has_deletion_vectors(self) -> bool:
        return any(part.has_deletion_vectors for part in self.parts)

    @cached_property
    def row_bytes(self) -> int:
        return sum(part.row_bytes for part in self.parts)

    def require_intact(self) -> None:
        """Opens any segments now, while a damaged one can still be replaced. Blocks."""
        for part in self.parts:
            part.batch.rows  # noqa: B018

    def memory_parts(self) -> list[Any]:
        return [*(piece for part in self.parts for piece in part.batch.memory_parts()), self]

    @property
    def nbytes(self) -> int:
        """The set's weight in the cache, without its batches, which other sets share."""
        pages = (page for page, _ in list(self.pages.values()))
        return sum(each.nbytes for each in (*self.read_ahead, *pages))
