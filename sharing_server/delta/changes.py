"""The file actions of a range of versions, as a stream or a change feed needs them."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.actions.keys import name_of
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.log.commit import Commit
from sharing_server.delta.log.delta_log import DeltaLog
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.errors import BrokenTable, VersionGone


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


async def read_changes(
    snapshot: LatestSnapshot, first: int, last: int, *, change_feed: bool, doubt_removes: bool
) -> list[VersionChange]:
    """Reads what each version from `first` to `last` changed. A missing version is an error."""
    log, versions, times = snapshot.log, range(first, last + 1), snapshot.times
    configuration = await log.configuration(first)
    commits = await log.commits([log.listing.commit(version) for version in versions])
    selected = await threads.compute(lambda: [_selected(c, change_feed) for c in commits])
    changes = []
    for version, commit, files in zip(versions, commits, selected, strict=True):
        if commit.metadata and not commit.metadata.get("schemaString"):
            configuration = await log.configuration(version)
        elif version > first:
            configuration = configuration.updated(commit.protocol, commit.metadata, version)
        if (
            files["size"].null_count
            or (configuration.partition_columns and files["partition"].null_count)
            or (doubt_removes and files.is_kind(Kind.REMOVE).true_count)
        ):
            files = await _with_full_removes(log, version, configuration, files)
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


def _selected(commit: Commit, change_feed: bool) -> FileBatch:
    """Selects a commit's data changes, or for a change feed its change files if it has any."""
    files = commit.files

    def derive() -> FileBatch | None:
        change_files = files.is_kind(Kind.CDC)
        if change_feed and (change_files.true_count or commit.is_idle_merge):
            keep = change_files
        else:
            keep = pc.and_not(files["data_change"], change_files)
        some = files if keep.true_count == len(files) else FileBatch(files.rows.filter(keep))
        some = _spelled_alike(some)
        return None if some is files else some

    some = files.memo(("changes", change_feed), derive)
    return files if some is None else some


def _spelled_alike(files: FileBatch) -> FileBatch:
    """Gives a file's remove and add one spelling, as clients pair them by the id of the path."""
    if files["dv_id"].null_count == len(files):
        return files
    paths = files["path"].take(pc.index_in(files["key"], files["key"]))
    return files if paths.equals(files["path"]) else files.with_columns(path=paths)


async def _with_full_removes(
    log: DeltaLog, version: int, configuration: TableConfiguration, files: FileBatch
) -> FileBatch:
    """Fills in the size and partition values that old writers leave out of removes."""
    try:
        before = await log.files(version - 1) if version else FileSet()
    except VersionGone:
        if configuration.partition_columns and files["partition"].null_count:
            raise VersionGone(
                f"The log no longer says which partitions version {version} removed. "
                f"The earliest usable version is {version + 1}."
            ) from None
        sizes = [
            await _size_in_store(log, key) if size is None else size
            for key, size in files.tuples("key", "size")
        ]
        return files.with_columns(size=pa.array(sizes, pa.int64()))
    return await threads.compute(_completed_from, before, files)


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
