"""Writes the data files that a derived table has of its own, and removes them again.

Each has a name that is used once. So replicas that race never write the same file, and a file that
a commit has removed is never named again.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server import memory, threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.keys import foreign_prefix, name_of
from sharing_server.delta.log.commit import Commit
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.table import DerivedTable, Head
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.parquet_writing import parquet_writer
from sharing_server.rows.table_files import fetched
from sharing_server.storage.folder import StoredFile
from sharing_server.storage.scratch import scratch_file

RETENTION_SECONDS = 7 * 86_400
"""How long a removed file stays for time travel and the change feed, as in Delta's VACUUM."""
_COMMITS_AT_ONCE = 100
_PARALLEL_DELETES = 16


@dataclass(frozen=True)
class ConvertedFile:
    """A file that holds a source file's rows, in the same order, in a form that Delta has."""

    path: str
    size: int
    footer: pq.FileMetaData


def own_path(table: DerivedTable, name: str) -> str:
    """Gives the path by which a log names one of the table's own files."""
    return foreign_prefix(table.own_folder.location) + name


async def convert(
    table: ForeignTable,
    source: StoredFile,
    stem: str,
    schema: pa.Schema,
    batches: Callable[[BinaryIO], Iterator[pa.RecordBatch]],
) -> ConvertedFile:
    """Writes the `batches` of a source file as a file of the table's own, named after a stem."""
    name = f"{stem}-{uuid4().hex}.parquet"

    def write(original: BinaryIO, target: BinaryIO) -> Iterator[None]:
        with parquet_writer(target, schema, compression="zstd", store_schema=False) as writer:
            for batch in batches(original):
                yield writer.write_batch(batch)

    with reporting_file_faults(source.file.name), scratch_file(table.scratch) as target:
        async with (
            fetched(*source, table.scratch) as original,
            memory.BUDGET.holding(DECODING_BYTES),
        ):
            async for _ in threads.compute_in_steps(write(original, target)):
                pass
        size, footer = target.tell(), pq.read_metadata(target)
        target.seek(0)
        await table.store_draft(name, target)
    return ConvertedFile(own_path(table, name), size, footer)


async def vacuum(table: DerivedTable) -> None:
    """Deletes the own files that the table has not had for a week."""
    stored = [file async for page in table.own_folder.walk() for file in page]
    if not stored or (head := await table.head()) is None:
        return
    horizon_ms = 1000 * (time.time() - RETENTION_SECONDS)
    kept = await live_names(table, head)
    async for _, commit in commits_from_last(table, head):
        if (commit.written_at or 0) < horizon_ms:
            break
        for batch in commit.files.batches:
            kept |= await threads.compute(_own_names_in, table, head, batch)
    # A newer file that no commit names may still be waiting for its commit.
    doomed = [f.name for f in stored if f.name not in kept and f.modified_ms < horizon_ms]
    await in_parallel(table.own_folder.delete, doomed, _PARALLEL_DELETES)


async def live_names(table: DerivedTable, head: Head) -> set[str]:
    """Gives the names of the own files that a head needs."""
    names = set[str]()
    for part in await head.snapshot.files():
        names |= await threads.compute(_own_names_in, table, head, part.batch, part.mask)
    return names


async def commits_from_last(table: DerivedTable, head: Head) -> AsyncIterator[tuple[int, Commit]]:
    """Yields the commits that the log still has with their versions, from a head's backwards."""
    latest = await table.history(head.snapshot, 0, head.snapshot.version)
    versions = sorted((v for v in latest.commit_versions if v <= latest.version), reverse=True)
    for start in range(0, len(versions), _COMMITS_AT_ONCE):
        some = versions[start : start + _COMMITS_AT_ONCE]
        for pair in zip(some, await latest.commits(some), strict=True):
            yield pair


def _own_names_in(
    table: DerivedTable, head: Head, files: FileBatch, mask: pa.Array | None = None
) -> set[str]:
    is_all_own = head.snapshot.folder.location == table.own_folder.location
    prefix = "" if is_all_own else own_path(table, "")
    columns = (files[c] if mask is None else files[c].filter(mask) for c in ("key", "dv_key"))
    keys = (key for column in columns for key in column.drop_null().unique().to_pylist())
    return {name_of(key.removeprefix(prefix)) for key in keys if key.startswith(prefix)}
