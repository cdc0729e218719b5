"""Reads checkpoints: classic, multi-part, and V2 with or without sidecars."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server.delta.actions.file_batch import ACTION_FIELDS, BATCH_ROWS, FileBatch, Kind
from sharing_server.delta.actions.keys import name_of
from sharing_server.delta.configuration import Action
from sharing_server.delta.log.commit import Commit, decoding_log_file, parse_commit
from sharing_server.delta.log.listing import LOG_DIRECTORY, Checkpoint
from sharing_server.delta.parquet.ranged_reads import open_columns
from sharing_server.delta.schema.columns import Schema
from sharing_server.delta.statistics.struct_stats import stats_as_json
from sharing_server.errors import DamagedLog
from sharing_server.storage.folder import FileInfo, Folder

_PARALLEL_PARTS = 8
_PARALLEL_BATCHES = 2
_FILE_COLUMNS = {f"add.{name}" for name in (*ACTION_FIELDS, "stats_parsed")} | {"sidecar.path"}


async def read_configuration(
    folder: Folder, checkpoint: Checkpoint
) -> tuple[Action | None, Action | None]:
    """The protocol and metadata actions, without fetching the list of files."""

    async def read(file: FileInfo) -> dict[str, Action | None]:
        if file.name.endswith(".json"):
            manifest = await _read_manifest(folder, file)
            return {"protocol": manifest.protocol, "metaData": manifest.metadata}
        with decoding_log_file(file.name):
            reader, columns = await open_columns(
                folder, file, lambda path: path.startswith(("protocol.", "metaData."))
            )
            return await asyncio.to_thread(_lone_actions, reader, columns)

    parts = await asyncio.gather(*map(read, checkpoint.parts))
    protocol, metadata = (
        next(filter(None, (part.get(name) for part in parts)), None)
        for name in ("protocol", "metaData")
    )
    return protocol, metadata


async def read_files(folder: Folder, checkpoint: Checkpoint, schema: Schema) -> list[FileBatch]:
    """The files that are live at the checkpoint."""
    slots = asyncio.Semaphore(_PARALLEL_PARTS)

    async def read(file: FileInfo) -> _Part:
        if file.name.endswith(".json"):
            manifest = await _read_manifest(folder, file)
            adds = manifest.files.rows.filter(manifest.files.is_kind(Kind.ADD))
            return _Part([FileBatch(adds)], list(manifest.sidecars))
        async with slots:
            with decoding_log_file(file.name):
                reader, columns = await open_columns(
                    folder, file, lambda path: ".".join(path.split(".")[:2]) in _FILE_COLUMNS
                )
                return await asyncio.to_thread(_decode, reader, columns, schema, folder)

    async def read_sidecar(path: str) -> _Part:
        # Whatever the path says, a sidecar can only be in the table's own _sidecars directory.
        name = f"{LOG_DIRECTORY}/_sidecars/{name_of(path).rpartition('/')[2]}"
        file = await folder.stat(name)
        if file is None:
            raise DamagedLog(f"The table's log lacks {name}. The provider must restore it.")
        return await read(file)

    parts = await asyncio.gather(*map(read, checkpoint.parts))
    parts += await asyncio.gather(*(read_sidecar(path) for p in parts for path in p.sidecars))
    return [batch for part in parts for batch in part.batches]


@dataclass
class _Part:
    batches: list[FileBatch]
    sidecars: list[str]


async def _read_manifest(folder: Folder, file: FileInfo) -> Commit:
    text = await folder.read(file)
    return await asyncio.to_thread(parse_commit, file.name, text, folder.location)


def _actions(reader: pq.ParquetFile, columns: list[str]) -> Iterator[tuple[str, pa.StructArray]]:
    for batch in reader.iter_batches(BATCH_ROWS, columns=columns):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if column.null_count < len(column):
                yield name, column.drop_null() if column.null_count else column


def _lone_actions(reader: pq.ParquetFile, columns: list[str]) -> dict[str, Any]:
    return {
        name: actions[-1].as_py(maps_as_pydicts="strict")
        for name, actions in _actions(reader, columns)
    }


def _decode(reader: pq.ParquetFile, columns: list[str], schema: Schema, folder: Folder) -> _Part:
    def convert(adds: pa.StructArray) -> FileBatch:
        kinds = pa.repeat(pa.scalar(Kind.ADD, pa.int8()), len(adds))
        return FileBatch.from_actions(kinds, _add_fields(adds, schema), folder.location)

    batches: list[Future[FileBatch]] = []
    sidecars = []
    with ThreadPoolExecutor(_PARALLEL_BATCHES) as converting:
        for name, actions in _actions(reader, columns):
            if name == "sidecar":
                sidecars += actions.field("path").to_pylist()
            else:
                batches.append(converting.submit(convert, actions))
                wait(batches[:-_PARALLEL_BATCHES])  # Or all of a checkpoint would be held twice.
    return _Part([batch.result() for batch in batches], sidecars)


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
