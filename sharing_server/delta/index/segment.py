"""A batch of file actions that lies on disk, with what has been derived from it."""

import logging
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from secrets import token_hex

import pyarrow as pa

from sharing_server.delta.actions.file_batch import FileBatch, Summary
from sharing_server.delta.index.checked_files import MappedFile, read_batch, write_batch
from sharing_server.delta.index.disk import IndexDisk
from sharing_server.errors import IndexDamaged

logger = logging.getLogger(__name__)

_OVERHEAD_BYTES = 4_000
_DISK_PER_WEIGHT = 16


class Segment(FileBatch):
    """A batch of file actions in a file of the index.

    The file is mapped and checked when its rows are first needed, so skipping it costs nothing.
    Without a `path`, it and all that it derives lie in files that have no name.
    """

    def __init__(self, disk: IndexDisk, path: Path | None, summary: Summary) -> None:
        self._disk, self.path, self.summary = disk, path, summary
        self._memos = {}
        self._loaded: pa.RecordBatch | None = None
        self._mappings: list[weakref.ref[MappedFile]] = []
        self._in_memory: dict[Hashable, int] = {}
        self._damage: IndexDamaged | None = None

    @classmethod
    def write(cls, disk: IndexDisk, folder: Path | None, batch: FileBatch) -> FileBatch:
        """Writes a batch as a segment. Gives the batch itself if the disk will not take it."""
        segment = cls(disk, folder and folder / f"{token_hex(8)}.arrow", batch.summary)
        with disk.optional():
            segment._loaded = segment._written("rows", batch.rows, segment.path)
            return segment
        return batch

    def __len__(self) -> int:
        return self.summary.files

    @property
    def rows(self) -> pa.RecordBatch:
        self.require_intact()
        if self._loaded is None:
            assert self.path
            try:
                self._loaded = self._read("rows", self.path)
            except OSError as error:
                raise self._discarded(error.strerror) from None
        return self._loaded

    @property
    def nbytes(self) -> int:
        """The memory that it holds, and a part of any disk that `indexBytes` does not bound."""
        unnamed = 0 if self.path else len(self) * self.summary.row_bytes
        return _OVERHEAD_BYTES + sum(self._in_memory.values()) + unnamed // _DISK_PER_WEIGHT

    @property
    def is_on_disk(self) -> bool:
        return True

    def require_intact(self) -> None:
        if self._damage:
            raise self._damage.with_traceback(None)
        for reference in self._mappings:
            if (mapping := reference()) and not mapping.is_intact:
                raise self._discarded(f"{mapping.path} was changed")

    def persisted(self, key: Hashable, derive: Callable[[], pa.Array | None]) -> pa.Array | None:
        name = sha256(ascii(key).encode()).hexdigest()[:16]
        path = self.path and self.path.with_suffix(f".{name}.arrow")
        if path:
            with suppress(OSError):  # One that is damaged is simply made again.
                return next(iter(self._read(key, path).columns), None)
        return self._kept(key, derive(), path)

    def spilled(self, key: Hashable, values: pa.Array) -> pa.Array:
        return self._kept(key, values, None)

    def with_columns(self, **columns: pa.Array) -> FileBatch:
        return _View(self, super().with_columns(**columns).rows)

    def with_stats(self, key: Hashable, stats: pa.Array) -> FileBatch:
        return _WithStats(self, key, stats)

    def _kept(self, key: Hashable, values: pa.Array | None, path: Path | None) -> pa.Array | None:
        column = pa.record_batch({} if values is None else {"values": values})
        self._in_memory[key] = column.nbytes
        with self._disk.optional():
            # If its entry has been deleted, the disk is still of use.
            place = path if path and path.parent.is_dir() else None
            column = self._written(key, column, place)
        return next(iter(column.columns), None)

    def _written(self, key: Hashable, rows: pa.RecordBatch, path: Path | None) -> pa.RecordBatch:
        if path is None:
            with self._disk.scratch(rows.nbytes) as file:
                write_batch(rows, file, "")
                return self._noted(key, *read_batch(file, None))
        self._disk.reserve(rows.nbytes, path.parent)
        draft = path.with_name(f"{token_hex(8)}.tmp")
        try:
            with draft.open("wb") as file:
                write_batch(rows, file, path.name)
            with draft.open("rb") as file:  # Only a file that nobody writes to can be leased.
                draft.replace(path)
                return self._noted(key, *read_batch(file, path))
        finally:
            draft.unlink(missing_ok=True)

    def _read(self, key: Hashable, path: Path) -> pa.RecordBatch:
        with path.open("rb") as file:
            return self._noted(key, *read_batch(file, path))

    def _noted(
        self, key: Hashable, rows: pa.RecordBatch, mapping: MappedFile | None
    ) -> pa.RecordBatch:
        self._in_memory[key] = 0 if mapping else rows.nbytes
        if mapping and mapping.path:
            self._mappings = [*(each for each in self._mappings if each()), weakref.ref(mapping)]
        return rows

    def _discarded(self, reason: str | None) -> IndexDamaged:
        assert self.path
        logger.warning(
            "The index file %s is unusable (%s), and will be rebuilt.", self.path, reason
        )
        self._disk.discard(self.path)
        self._damage = IndexDamaged(str(self.path))
        return self._damage


class _View(FileBatch):
    """A batch with some columns of a segment, which may be read only while that is intact."""

    def __init__(self, segment: Segment, rows: pa.RecordBatch) -> None:
        super().__init__(rows)
        self._segment = segment

    @property
    def rows(self) -> pa.RecordBatch:
        self.require_intact()
        return super().rows

    def require_intact(self) -> None:
        self._segment.require_intact()

    def with_columns(self, **columns: pa.Array) -> FileBatch:
        return _View(self._segment, super().with_columns(**columns).rows)


class _WithStats(_View):
    """A segment with other statistics. What it derives goes to disk under keys of its own."""

    def __init__(self, segment: Segment, key: Hashable, stats: pa.Array) -> None:
        super().__init__(segment, segment.with_columns(stats=stats).rows)
        self._key = key

    @property
    def is_on_disk(self) -> bool:
        return True

    def persisted(self, key: Hashable, derive: Callable[[], pa.Array | None]) -> pa.Array | None:
        return self._segment.persisted((self._key, key), derive)

    def spilled(self, key: Hashable, values: pa.Array) -> pa.Array:
        return self._segment.spilled((self._key, key), values)
