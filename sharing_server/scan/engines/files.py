"""The files of a plain snapshot: originals that an engine reads rightly, and copies of the rest.

An original is named by a digest of its key. A copy has the same name, and then part of its own id.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.delta.actions.file_batch import OF_THE_KEY, FileBatch
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.skipping.portable_bounds import ColumnBounds, portable_bounds
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.tasks import needs_copy_by_the_log
from sharing_server.rows.table_files import FileGone, find
from sharing_server.scan.copy_sources import might_pass
from sharing_server.scan.footers import Footers
from sharing_server.scan.id_order import IdOrder, bounds_of_part
from sharing_server.scan.plain_source import PlainSource, with_engine_copy_ids
from sharing_server.scan.runs import memory_to_plan
from sharing_server.storage.folder import StoredFile
from sharing_server.text_columns import as_bytes, hex_digits, join

NAME = re.compile(r"([0-9a-f]{32})(-[0-9a-f]{16})?\.parquet")

_ORDER = IdOrder(OF_THE_KEY)
_FILES_PER_PART = 4096


@dataclass(frozen=True)
class EngineBatch:
    """Some files, in the order of their names. Each has rows, all the recipient's."""

    files: FileBatch
    """The file actions, with a `name` column. `partition` has logical names."""
    records: pa.Array
    """The exact number of rows in each file."""
    bounds: list[ColumnBounds]

    def __len__(self) -> int:
        return len(self.files)


@dataclass(frozen=True)
class EngineFile:
    """The stored file behind a name."""

    stored: StoredFile
    modified_ms: int
    """Its time as the log has it, and listings give it. The store's differs between replicas."""
    partition_columns: Sequence[Column]
    partition: Mapping[str, str | None]
    """Its partition values as the recipient gets them, by logical names."""
    schema: Schema
    """The columns that the recipient sees."""
    version: int | None = None
    """The newest of the recipient's versions that holds it."""

    @property
    def size(self) -> int:
        return self.stored.file.size


@dataclass(frozen=True)
class EngineFiles:
    """One version's files as an engine gets them, in parts.

    The parts hold the same names in every version that has as many of them.
    """

    _originals: FileSet
    _source: PlainSource
    _spec: CopySpec

    @property
    def parts(self) -> int:
        return 1 << max(0, math.ceil(math.log2(max(1, len(self._originals)) / _FILES_PER_PART)))

    @property
    def partition_columns(self) -> Sequence[Column]:
        return self._spec.configuration.partition_columns

    def part_of(self, name: str) -> int:
        """Gives the part in which a name, or the start of one, would be."""
        digits = re.match(r"[0-9a-f]{0,16}", name)
        return int((digits[0] if digits else "").ljust(16, "0"), 16) * self.parts >> 64

    def parts_with(self, keys: pa.Array) -> set[int]:
        """Gives the parts in which the files of some originals would be. Blocks."""
        digests = (sha256(key).digest() for key in as_bytes(keys)) if len(keys) else ()
        return {int.from_bytes(digest[:8]) * self.parts >> 64 for digest in digests}

    def among(self, keys: pa.Array) -> "EngineFiles":
        """Keeps only the files that are made of the originals with these keys. Blocks."""
        return replace(self, _originals=self._originals.where(lambda b: pc.is_in(b["key"], keys)))

    async def part(self, index: int, parts: int | None = None) -> EngineBatch | None:
        """Gives one part's files, and makes any copies that it takes. None if it is empty."""
        bounds = bounds_of_part(index, parts or self.parts)
        if (files := await threads.compute(lambda: self._between(*bounds))) is None:
            return None
        batch = await threads.compute(self._described, files)
        found = await self._source.inspected(files, self._spec.source)
        records = pc.coalesce(found.rows, batch.records)
        named = files.with_columns(size=pc.coalesce(found.sizes, files["size"]), records=records)
        named = await threads.compute(self._named, files, found.is_misread, named)
        # Without statistics, only the file can tell how many rows it has.
        if len(gone := named["key"].filter(pc.and_not(records.is_null(), named["is_copy"]))):
            raise FileGone(gone[0].as_py())
        if named["needs_copy"].true_count:
            if (made := await self._ready(named)) is None:
                return None
            batch, named = await threads.compute(self._described, made), made
        records = pc.if_else(named["is_copy"], batch.records, named["records"])
        return _without_empty_files(EngineBatch(named, records, batch.bounds))

    async def find(self, name: str) -> EngineFile | None:
        """Finds the stored file behind a name. None unless this version has it."""
        found = NAME.fullmatch(name)
        assert found
        digest, is_copy = bytes.fromhex(found[1]), bool(found[2])
        files = await threads.compute(lambda: self._between(digest, digest + b"\xff" * 17))
        if files is None:
            return None
        named = await threads.compute(lambda: self._named(files, is_copy, files))
        if named["name"][0].as_py() != name:
            return None
        if is_copy:
            if (made := await self._ready(named)) is None:
                return None
            named = made
        elif (await self._source.inspected(files, self._spec.source)).is_misread.true_count:
            return None
        stored = StoredFile(*await find(named["key"][0].as_py(), self._source.folders))
        partitions, (index,) = named.partition_values()
        partition = partitions[index.as_py()]
        return EngineFile(
            stored,
            files["time"][0].as_py(),
            self.partition_columns,
            partition,
            self._spec.configuration.schema,
        )

    async def row_groups(self, batch: EngineBatch) -> pa.Array:
        """Counts the row groups in each file of a part. One that is gone has none."""

        async def count(file: StoredFile, footer: pq.ParquetFile) -> str:
            return str(footer.metadata.num_row_groups)

        footers = Footers(self._source.latest, self._source.folders, "row groups", count)
        return (await footers.findings(batch.files))["finding"].cast(pa.int64()).fill_null(0)

    def _between(self, after: bytes, until: bytes) -> FileBatch | None:
        """Gives the originals between two ids in which the recipient may have rows.

        Each has the `stem` of its name.
        """
        if (files := _ORDER.between(self._originals, after, until)) is None:
            return None
        stems = pc.binary_replace_slice(hex_digits(_ORDER.ids(files)), 32, 64, "")
        rows = files.with_columns(stem=stems).rows
        rows = rows.filter(might_pass(files, self._spec)) if self._spec.row_predicate else rows
        return FileBatch(rows) if len(rows) else None

    def _described(self, files: FileBatch) -> EngineBatch:
        shown = self._spec.configuration
        columns = [c for c in shown.schema.columns if c not in shown.partition_columns]
        return EngineBatch(files, *portable_bounds(files, columns))

    def _named(self, logged: FileBatch, forced: pa.Array | bool, into: FileBatch) -> FileBatch:
        """Adds names, and the ids of the copies to make, to `into`, which has `logged`'s rows."""
        needed = pc.or_(needs_copy_by_the_log(logged, self._spec), forced)
        if not needed.true_count:
            name = join(logged["stem"], ".parquet")
            return into.with_columns(name=name, needs_copy=needed, is_copy=needed)
        marked = with_engine_copy_ids(logged, self._spec, forced)
        # Copies that take others' places in the order of ids share the first half with those.
        dropped = (0, 48) if self._spec.ordered_as else (16, 64)
        ids = pc.binary_replace_slice(hex_digits(marked.digests("sha256")), *dropped, "")
        name = join(logged["stem"], pc.if_else(needed, join("-", ids), ""), ".parquet")
        columns = {key: marked[key] for key in ("path", "other_vector", "needs_copy")}
        return into.with_columns(name=name, is_copy=needed, **columns)

    async def _ready(self, named: FileBatch) -> FileBatch | None:
        async with memory_to_plan(len(named)) as share:
            (made,) = await self._source.copied([(named, self._spec.source)], share)
        return made if len(made) else None


def _without_empty_files(batch: EngineBatch) -> EngineBatch | None:
    keep = pc.greater(batch.records, 0)
    if keep.true_count in (0, len(batch)):
        return batch if keep.true_count else None
    bounds = [
        ColumnBounds(each.column, *(a.filter(keep) for a in (each.low, each.high, each.null_count)))
        for each in batch.bounds
    ]
    return EngineBatch(FileBatch(batch.files.rows.filter(keep)), batch.records.filter(keep), bounds)
