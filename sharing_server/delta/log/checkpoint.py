"""Reads checkpoints: classic, multi-part, and V2 with or without sidecars."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.concurrency import all_of
from sharing_server.delta.actions.file_batch import ACTION_FIELDS, BATCH_ROWS, FileBatch, Kind
from sharing_server.delta.actions.keys import name_of
from sharing_server.delta.configuration import Action
from sharing_server.delta.index.store import Draft, IndexEntry, identity_of
from sharing_server.delta.log.commit import decoding_log_file
from sharing_server.delta.log.large_commit import read_in_pieces
from sharing_server.delta.log.listing import LOG_DIRECTORY, Checkpoint
from sharing_server.delta.parquet.batches import BatchReader
from sharing_server.delta.parquet.ranged_reads import fetch_columns
from sharing_server.delta.schema.columns import Schema
from sharing_server.delta.statistics.struct_stats import stats_as_json
from sharing_server.errors import DamagedLog
from sharing_server.storage.folder import FileInfo, Folder
from sharing_server.turns import turn

_PARALLEL_PARTS = 8
_PARALLEL_BATCHES = 2
_CAUTIOUS_ROWS = 1024
_LARGEST_PART_IN_MEMORY = 16 << 20
_FILE_COLUMNS = {f"add.{name}" for name in (*ACTION_FIELDS, "stats_parsed")} | {"sidecar.path"}


async def read_configuration(
    folder: Folder, checkpoint: Checkpoint
) -> tuple[Action | None, Action | None]:
    """Reads a checkpoint's protocol and metadata actions, without fetching its list of files."""
    slots = asyncio.Semaphore(_PARALLEL_PARTS)

    async def read(file: FileInfo) -> dict[str, Any]:
        async with slots:
            if file.name.endswith(".json"):
                manifest = await read_in_pieces(
                    folder, file, lambda batch: FileBatch(batch.rows[:0])
                )
                return {
                    "protocol": manifest.notes["protocol"],
                    "metaData": manifest.notes["metadata"],
                }
            with decoding_log_file(file.name):
                image, leaves = await fetch_columns(
                    folder, file, lambda path: path.startswith(("protocol.", "metaData."))
                )
                return await threads.compute(_lone_actions, image, list(leaves))

    parts = await all_of(map(read, checkpoint.parts))
    protocol, metadata = (
        next(filter(None, (part.get(name) for part in parts)), None)
        for name in ("protocol", "metaData")
    )
    return protocol, metadata


async def read_entry(
    folder: Folder, checkpoint: Checkpoint, schema: Schema, draft: Draft
) -> IndexEntry:
    """Reads the files that are live at a checkpoint, into the draft a batch at a time."""
    reading = _Reading(folder, schema, draft)
    parts = await all_of(map(reading.part, checkpoint.parts))
    parts += await all_of(reading.sidecar(path) for part in parts for path in part.sidecars)
    pa.default_memory_pool().release_unused()
    batches = [batch for part in parts for batch in part.batches if len(batch)]
    return IndexEntry(batches, {"sidecars": reading.sidecars})


async def has_same_sidecars(folder: Folder, entry: IndexEntry) -> bool:
    """Whether the sidecars that an entry was built from are unchanged.

    An entry is named by the checkpoint's own files, which say nothing of a sidecar's content.
    """
    slots = asyncio.Semaphore(_PARALLEL_PARTS)

    async def is_same(name: str, identity: str) -> bool:
        async with slots:
            file = await folder.stat(name)
        return file is not None and identity_of(file) == identity

    return all(await all_of(is_same(*each) for each in entry.notes["sidecars"].items()))


@dataclass
class _Part:
    batches: list[FileBatch]
    sidecars: list[str]


class _Reading:
    """One reading of a checkpoint's parts and sidecars.

    Fetches several parts at once, but decodes one at a time, to bound the memory.
    """

    def __init__(self, folder: Folder, schema: Schema, draft: Draft) -> None:
        self._folder, self._schema, self._draft = folder, schema, draft
        self._slots, self._decoding = asyncio.Semaphore(_PARALLEL_PARTS), asyncio.Lock()
        self.sidecars: dict[str, str] = {}
        """The identity of each sidecar that was read, by name."""

    async def part(self, file: FileInfo) -> _Part:
        async with self._slots:
            if file.name.endswith(".json"):
                manifest = await read_in_pieces(self._folder, file, self._kept_adds)
                return _Part(manifest.batches, manifest.notes["sidecars"])
            with decoding_log_file(file.name):
                image, leaves = await self._fetched(file)
                async with self._decoding:
                    return await self._decoded(_actions(image, list(leaves)))

    async def sidecar(self, path: str) -> _Part:
        # Whatever the path says, a sidecar can only be in the table's own _sidecars directory.
        name = f"{LOG_DIRECTORY}/_sidecars/{name_of(path).rpartition('/')[2]}"
        async with self._slots:
            file = await self._folder.stat(name)
        if file is None:
            raise DamagedLog(f"The table's log lacks {name}. The provider must restore it.")
        self.sidecars[name] = identity_of(file)
        return await self.part(file)

    async def _fetched(self, file: FileInfo) -> tuple[pa.BufferReader, dict[int, str]]:
        def is_wanted(path: str) -> bool:
            return ".".join(path.split(".")[:2]) in _FILE_COLUMNS

        if file.size > _LARGEST_PART_IN_MEMORY and self._draft.disk:
            with self._draft.disk.optional(), self._draft.disk.scratch(file.size) as scratch:
                return await fetch_columns(self._folder, file, is_wanted, scratch)
        return await fetch_columns(self._folder, file, is_wanted)

    async def _decoded(self, actions: Iterator[tuple[str, pa.StructArray]]) -> _Part:
        converting: list[asyncio.Future[FileBatch]] = []
        sidecars = []
        try:
            while found := await threads.compute(next, actions, None):
                if found[0] == "sidecar":
                    sidecars += found[1].field("path").to_pylist()
                    continue
                converting.append(asyncio.ensure_future(threads.compute(self._kept, found[1])))
                if len(converting) >= _PARALLEL_BATCHES:
                    await converting[-_PARALLEL_BATCHES]
            return _Part(await all_of(converting), sidecars)
        finally:
            await asyncio.gather(*converting, return_exceptions=True)

    def _kept(self, adds: pa.StructArray) -> FileBatch:
        kinds = pa.repeat(pa.scalar(Kind.ADD, pa.int8()), len(adds))
        with turn():
            fields = _add_fields(adds, self._schema)
            return self._draft.keep(FileBatch.from_actions(kinds, fields, self._folder.location))

    def _kept_adds(self, batch: FileBatch) -> FileBatch:
        adds = FileBatch(batch.rows.filter(batch.is_kind(Kind.ADD)))
        return self._draft.keep(adds) if len(adds) else adds


def _actions(image: pa.BufferReader, leaves: list[int]) -> Iterator[tuple[str, pa.StructArray]]:
    reader = BatchReader(image, _CAUTIOUS_ROWS)
    for group in range(reader.footer.num_row_groups):
        if all(map(_is_all_null, map(reader.footer.row_group(group).column, leaves))):
            continue
        for batch in reader.read(group, leaves, BATCH_ROWS):
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if column.null_count < len(column):
                    yield name, column.drop_null() if column.null_count else column


def _is_all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    counts = chunk.statistics
    return bool(counts and counts.has_null_count and counts.null_count == chunk.num_values)


def _lone_actions(image: pa.BufferReader, leaves: list[int]) -> dict[str, Any]:
    found = {}
    for name, actions in _actions(image, leaves):
        found[name] = actions[-1].as_py(maps_as_pydicts="strict")
        if len(found) == 2:
            break
    return found


def _add_fields(adds: pa.StructArray, schema: Schema) -> dict[str, pa.Array]:
    present = dict(zip(adds.type.names, adds.flatten(), strict=True))
    fields = {name: _conform(present.get(name), t, len(adds)) for name, t in ACTION_FIELDS.items()}
    if fields["stats"].null_count and "stats_parsed" in present:
        converted = stats_as_json(present["stats_parsed"], schema)
        fields["stats"] = pc.coalesce(fields["stats"], converted)
    return fields


def _conform(values: pa.Array | None, kind: pa.DataType, rows: int) -> pa.Array:
    """Casts a column to our type. Writers differ in its fields, their order and their types."""
    if values is None or values.null_count == rows:
        return pa.nulls(rows, kind)
    if pa.types.is_struct(kind):
        present = dict(zip(values.type.names, values.flatten(), strict=True))
        children = [_conform(present.get(field.name), field.type, rows) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())
    return values.cast(kind)
