"""The file actions of a range of versions, as a stream or a change feed needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.batch_parts import Spill, joined, map_commits
from sharing_server.delta.actions.file_batch import BATCH_ROWS, FileBatch, Kind
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.actions.keys import name_of
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.commit import Commit
from sharing_server.delta.log.delta_log import DeltaLog
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import BrokenTable, VersionGone
from sharing_server.text_columns import as_bytes


@dataclass(frozen=True)
class VersionChange:
    """What one commit did to a table."""

    version: int
    timestamp: int
    configuration: TableConfiguration
    """The table's configuration after this commit."""
    changes_protocol: bool
    changes_metadata: bool
    files: FileBatch
    """Its file actions. Go through their `batches`, as the whole need not fit in memory.

    Where a file's deletion vector changes, its add and its remove are in the same batch.
    """


async def read_changes(
    snapshot: LatestSnapshot, first: int, last: int, *, change_feed: bool, doubt_removes: bool
) -> list[VersionChange]:
    """Reads what each version from `first` to `last` changed. A missing version is an error."""
    log, versions, times = snapshot.log, range(first, last + 1), snapshot.times
    configuration = await log.configuration(first)
    commits = await log.commits([log.listing.commit(version) for version in versions])
    selected = await threads.compute(_selected, commits, change_feed, snapshot.spilled)
    changes = []
    for version, commit, files in zip(versions, commits, selected, strict=True):
        if commit.lacks_schema:
            configuration = await log.configuration(version)
        elif version > first:
            configuration = configuration.updated(commit.protocol, commit.metadata, version)
        if _lacks_fields(files, configuration) or (doubt_removes and files.has_kind(Kind.REMOVE)):
            files = await _with_full_removes(snapshot, version, configuration, files)
        changes.append(
            VersionChange(
                version,
                await times.of(version),
                configuration,
                changes_protocol=commit.protocol is not None,
                changes_metadata=commit.metadata is not None,
                files=files,
            )
        )
    return changes


def _selected(commits: Sequence[Commit], change_feed: bool, spill: Spill) -> list[FileBatch]:
    """Selects each commit's data changes, or for a change feed its change files if it has any."""
    has_feed = [change_feed and (c.is_idle_merge or c.files.has_kind(Kind.CDC)) for c in commits]

    def select(index: int, files: FileBatch) -> FileBatch:
        def derive() -> FileBatch | None:
            keep = files.is_kind(Kind.CDC)
            keep = keep if has_feed[index] else pc.and_not(files["data_change"], keep)
            some = _spelled_alike(files.where(keep))
            return None if some is files else some

        some = derive() if files.is_on_disk else files.memo(("changes", change_feed), derive)
        return files if some is None else some

    return map_commits([_paired(commit.files, spill) for commit in commits], select, spill)


def _paired(files: FileBatch, spill: Spill) -> FileBatch:
    """Regroups a large commit with deletion vectors, so that no file's add and remove are apart."""
    batches = files.batches
    if len(batches) == 1 or not any(batch.summary.has_deletion_vectors for batch in batches):
        return files

    def derive() -> FileBatch:
        parts = -(-len(files) // BATCH_ROWS)
        hashes = ([crc32(key) % parts for key in as_bytes(batch["key"])] for batch in batches)
        owners = [pa.array(each, pa.uint32()) for each in hashes]

        def gathered(part: int) -> FileBatch:
            pairs = zip(batches, owners, strict=True)
            return FileBatch.concat(batch.rows.filter(pc.equal(own, part)) for batch, own in pairs)

        return joined([spill(gathered(part)) for part in range(parts)], spill)

    return files.memo("paired", derive)


def _spelled_alike(files: FileBatch) -> FileBatch:
    """Gives a file's remove and add one spelling, as clients pair them by the id of the path."""
    if files["dv_id"].null_count == len(files):
        return files
    paths = files["path"].take(pc.index_in(files["key"], files["key"]))
    return files if paths.equals(files["path"]) else files.with_columns(path=paths)


def _lacks_fields(files: FileBatch, configuration: TableConfiguration) -> bool:
    names = ("size", "partition") if configuration.partition_columns else ("size",)
    return any(batch[name].null_count for batch in files.batches for name in names)


async def _with_full_removes(
    snapshot: LatestSnapshot, version: int, configuration: TableConfiguration, files: FileBatch
) -> FileBatch:
    """Fills in the size and partition values that old writers leave out of removes."""
    try:
        before = await snapshot.log.files(version - 1) if version else FileSet()
    except VersionGone:
        if configuration.partition_columns and files["partition"].null_count:
            raise VersionGone(
                f"The log no longer says which partitions version {version} removed. "
                f"The earliest usable version is {version + 1}."
            ) from None
        sizes = [
            await _size_in_store(snapshot.log, key) if size is None else size
            for key, size in files.tuples("key", "size")
        ]
        return files.with_columns(size=pa.array(sizes, pa.int64()))
    (completed,) = await threads.compute(
        map_commits, [files], lambda _, batch: _completed_from(before, batch), snapshot.spilled
    )
    return completed


def _completed_from(before: FileSet, files: FileBatch) -> FileBatch:
    named = before.where(lambda batch: pc.is_in(batch["key"], files["key"]))
    adds = FileBatch.concat([files.rows[:0], *(part.pick(part.batch.rows) for part in named)])
    positions = pc.index_in(files["key"], adds["key"])
    completed = files.with_columns(
        size=pc.coalesce(files["size"], adds["size"].take(positions)),
        partition=pc.coalesce(files["partition"], adds["partition"].take(positions)),
    )
    # Removing a file that was not live changed no rows.
    idle = pc.and_(files.is_kind(Kind.REMOVE), positions.is_null())
    return FileBatch(completed.rows.filter(pc.invert(idle)))


async def _size_in_store(log: DeltaLog, key: str) -> int:
    file = await log.folder.stat(name_of(key))
    if file is None:
        raise BrokenTable("A file in this range has been vacuumed. Start from a later version.")
    return file.size
