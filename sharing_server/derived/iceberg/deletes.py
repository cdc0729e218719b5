"""Works out which rows of a data file are deleted ("Scan Planning", "Row-level Deletes")."""

from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from sharing_server import memory, threads
from sharing_server.cache import Cache, Cacheable
from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.delta.parquet.ranged_reads import fetch_columns, read_footer
from sharing_server.derived.iceberg.fields import IcebergField, root_of
from sharing_server.derived.iceberg.manifests import FILE_PATH_ID, Entry, EntryContent
from sharing_server.derived.iceberg.metadata import TableMetadata
from sharing_server.derived.iceberg.projection import Projection
from sharing_server.derived.iceberg.source_files import SourceFiles
from sharing_server.errors import BrokenTable
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.faults import SchemaMismatch, decoding, reporting_file_faults
from sharing_server.storage.scratch import scratch_file

T = TypeVar("T", bound=Cacheable)

_POSITION_FIELDS = (
    IcebergField(FILE_PATH_ID, "file_path", 0, "string"),
    IcebergField(FILE_PATH_ID - 1, "pos", 0, "long"),
)
_FRAME_BYTES = 8
_KEY_BYTES_AT_ONCE = 32 << 20


class DeleteIndex:
    """A snapshot's delete files, by the data files that they may apply to."""

    def __init__(self, metadata: TableMetadata, deletes: Iterable[Entry]) -> None:
        self._by_scope: dict[object, list[Entry]] = defaultdict(list)
        for each in deletes:
            is_equality = each.content == EntryContent.EQUALITY_DELETES
            is_global = is_equality and metadata.is_unpartitioned(each.spec_id)
            self._by_scope[None if is_global else each.data_url or _partition(each)].append(each)

    def applying_to(self, data: Entry) -> frozenset[Entry]:
        if not self._by_scope:
            return frozenset()
        scopes = (None, data.url, _partition(data))
        # An equality delete spares the rows of its own commit, and a position delete does not.
        found = [
            each
            for scope in scopes
            for each in self._by_scope.get(scope, ())
            if each.sequence_number - data.sequence_number >= (1 if each.equality_ids else 0)
        ]
        if any(each.vector for each in found):  # It has taken in the position delete files.
            found = [each for each in found if each.vector or each.equality_ids]
        return frozenset(found)


def _partition(entry: Entry) -> tuple[int, str]:
    return entry.spec_id, repr(entry.partition)  # As text, NaN is equal to NaN.


@dataclass(frozen=True)
class _Positions:
    """The rows that a position delete file names, by data file."""

    rows: dict[str, BitMap64]
    nbytes: int

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


@dataclass(frozen=True)
class _Keys:
    """The rows of an equality delete file, with a column for each of its `equality_ids`."""

    rows: list[pa.RecordBatch]
    nbytes: int

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


class DeletedRows:
    """Reads one table's delete files, and applies them to its data files."""

    def __init__(
        self, files: SourceFiles, metadata: TableMetadata, cache: Cache, scratch: Path
    ) -> None:
        self._files, self._metadata, self._cache, self._scratch = files, metadata, cache, scratch

    async def of(self, data: Entry, deletes: Collection[Entry]) -> BitMap64:
        """Gives the positions in a data file that some delete files remove."""
        rows = BitMap64()
        by_columns: dict[tuple[int, ...], list[Entry]] = defaultdict(list)
        for each in deletes:
            if each.equality_ids:
                by_columns[each.equality_ids].append(each)
            elif each.vector:
                rows |= await self._vector(each, *each.vector)
            else:
                named = await self._cached(each, partial(self._positions, each))
                rows |= named.rows.get(data.url, BitMap64())
        for ids, alike in by_columns.items():
            rows |= await self._equal_rows(data, ids, alike)
        return rows & BitMap64(range(data.records)) if rows and rows.max() >= data.records else rows

    async def _vector(self, entry: Entry, offset: int, size: int) -> BitMap64:
        """Reads a Puffin file's `deletion-vector-v1`, which is framed as Delta's vectors are."""
        vector = DeletionVector("", entry.url, None, offset, size - _FRAME_BYTES, entry.records)
        return await vector.stored_rows(*await self._files.find(entry.url))

    async def _positions(self, entry: Entry) -> _Positions:
        rows: dict[str, BitMap64] = defaultdict(BitMap64)

        def take(batch: pa.RecordBatch) -> None:
            if any(column.null_count for column in batch.columns):
                raise SchemaMismatch("it lacks a path or a position")
            grouped = pa.table(batch).group_by("file_path", use_threads=False)
            for url, positions in zip(*grouped.aggregate([("pos", "list")]).columns, strict=True):
                rows[url.as_py()].update(positions.as_py())

        await self._read(entry, _POSITION_FIELDS, take)
        size = sum(len(url) + 200 + len(each.serialize()) for url, each in rows.items())
        return _Positions(dict(rows), size)

    async def _keys(self, entry: Entry) -> _Keys:
        batches: list[pa.RecordBatch] = []
        await self._read(entry, self._key_fields(entry.equality_ids), batches.append)
        batches = [_leaves(batch) for batch in batches]
        return _Keys(batches, sum(batch.nbytes for batch in batches))

    async def _equal_rows(
        self, data: Entry, ids: tuple[int, ...], deletes: Sequence[Entry]
    ) -> BitMap64:
        """Finds the rows whose values some equality delete files have, a few files at a time."""
        rows, keys = BitMap64(), list[pa.RecordBatch]()
        for each in deletes:
            keys += (await self._cached(each, partial(self._keys, each))).rows
            if keys and (each is deletes[-1] or sum(k.nbytes for k in keys) > _KEY_BYTES_AT_ONCE):
                matcher = await threads.compute(_Matcher, pa.concat_batches(keys))
                await self._read(data, self._key_fields(ids), matcher.take)
                rows, keys = rows | matcher.rows, []
        return rows

    @cached_property
    def _every_field(self) -> dict[int, IcebergField]:
        return {f.id: f for schema in self._metadata.schemas for f in root_of(schema).walk()}

    def _key_fields(self, ids: Sequence[int]) -> list[IcebergField]:
        """Gives the top-level fields that lead to some ids, without all else that they hold.

        A column still counts after it has been dropped. Each has its last, and so widest, type.
        """
        known = self._every_field
        if not known.keys() >= set(ids):
            raise BrokenTable(
                "This Iceberg table has equality deletes on a column that it no longer knows. "
                "The provider must compact the table."
            )

        def leading_to(id: int) -> IcebergField:
            field = known[id]
            while field.parent_id:
                field = replace(known[field.parent_id], children=(field,))
            return field

        return [*map(leading_to, ids)]

    async def _cached(self, entry: Entry, load: Callable[[], Coroutine[Any, Any, T]]) -> T:
        fields = tuple(self._key_fields(entry.equality_ids)) if entry.equality_ids else ()
        return await self._cache.get((DeletedRows, self._metadata.uuid, entry.url, fields), load)

    async def _read(
        self, entry: Entry, fields: Sequence[IcebergField], take: Callable[[pa.RecordBatch], None]
    ) -> None:
        """Fetches some columns of a file, and hands their batches to a function that blocks."""
        stored = await self._files.find(entry.url)
        schema = pa.schema([field.arrow_field({}) for field in fields])
        places = self._metadata.identity_positions(entry.spec_id)
        constants = {id: entry.partition[place] for id, place in places.items()}
        with reporting_file_faults(entry.url), scratch_file(self._scratch) as scratch:
            with decoding():
                columns = (await read_footer(*stored)).schema_arrow
            projection = Projection(columns, self._metadata.name_mapping, constants)
            names = tuple(columns[place].name for place in projection.places_of(fields))
            image, _ = await fetch_columns(*stored, lambda path: path.startswith(names), scratch)
            async with memory.BUDGET.holding(DECODING_BYTES):
                steps = map(take, projection.batches(image, fields, schema))
                async for _ in threads.compute_in_steps(steps):
                    pass


def _leaves(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Gives the one value that each column leads to, and whether each struct around it is null.

    As in Spark, a null struct is not equal to a struct that holds a null.
    """
    columns = []
    for values in batch.columns:
        while pa.types.is_struct(values.type):
            columns.append(values.is_null())
            values = values.flatten()[0]
        columns.append(values)
    return pa.record_batch({str(place): values for place, values in enumerate(columns)})


class _Matcher:
    """Finds the rows that are equal to one of some keys. Null is equal to null.

    Each column's values are numbered, and the numbers so far are combined with the next column's.
    """

    def __init__(self, keys: pa.RecordBatch) -> None:
        self.rows, self._start = BitMap64(), 0
        self._values = [column.unique() for column in keys.columns]
        self._combined: list[pa.Array] = []
        self._numbers(keys)

    def take(self, batch: pa.RecordBatch) -> None:
        """Looks through a data file's next rows."""
        matching = pc.indices_nonzero(self._numbers(_leaves(batch)).is_valid())
        self.rows.update(pc.add(matching, pa.scalar(self._start, pa.uint64())).to_pylist())
        self._start += len(batch)

    def _numbers(self, batch: pa.RecordBatch) -> pa.Array:
        numbers = pa.repeat(0, len(batch))
        for place, (column, values) in enumerate(zip(batch.columns, self._values, strict=True)):
            own = pc.index_in(column, values).cast(pa.int64())
            combined = pc.add(pc.multiply(numbers, len(values)), own)
            if place == len(self._combined):
                self._combined.append(combined.unique())
            numbers = pc.index_in(combined, self._combined[place]).cast(pa.int64())
        return numbers
