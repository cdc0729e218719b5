"""Works out a mirror's files after some changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.follow.definition import CHANGE_TYPE
from sharing_server.follow.faults import Refused
from sharing_server.follow.mirror_files import MirrorFile, MirrorFiles
from sharing_server.follow.mirror_schema import Partition
from sharing_server.follow.progress import Progress
from sharing_server.follow.row_bag import RowBag

_ARRIVING = pa.array(["insert", "update_postimage"])
_MOST_REMOVED_ROWS = 1_000_000
_MOST_REMOVED_BYTES = 64 << 20
_SMALL_FILE_BYTES = 16 << 20
_MOST_SMALL_FILES = 8


def files_after(
    changes: Iterable[pa.Table | pa.RecordBatch], old: list[MirrorFile], files: MirrorFiles
) -> list[MirrorFile]:
    """Gives a mirror's files after some changes, or raises Refused if a snapshot is needed instead.

    Rows that arrive are written first, as a later version may remove them again.
    """
    leaving = [files.schema.arrow.empty_table()]
    new = files.write(_arriving(changes, files, leaving))
    kept = _without(pa.concat_tables(leaving), [*new, *old], files)
    return _with_small_files_merged(kept, {f.partition for f in set(kept) - set(old)}, files)


def files_with_nan_rewritten(old: list[MirrorFile], files: MirrorFiles) -> list[MirrorFile]:
    """Gives a mirror's files after those that hold a NaN have been written again."""
    kept = []
    with Progress("Checking the mirror's files", sum(file.size for file in old)) as progress:
        for file in old:
            kept += files.write(files.rows_of(file)) if files.holds_nan(file) else [file]
            progress.advance(file.size)
    return kept


def _arriving(
    changes: Iterable[pa.Table | pa.RecordBatch], files: MirrorFiles, leaving: list[pa.Table]
) -> Iterator[pa.Table]:
    """Yields the rows that the changes add, and puts those that they remove into `leaving`."""
    count = size = 0
    for batch in changes:
        rows, arrives = files.schema.conformed(batch), pc.is_in(batch[CHANGE_TYPE], _ARRIVING)
        if len(leaves := rows.filter(pc.invert(arrives))):
            leaving.append(leaves)
            count, size = count + len(leaves), size + leaves.nbytes
        if count > _MOST_REMOVED_ROWS or size > _MOST_REMOVED_BYTES:
            raise Refused("So many rows were removed that a snapshot is quicker.")
        yield rows.filter(arrives) if len(leaves) else rows


def _without(leaving: pa.Table, current: list[MirrorFile], files: MirrorFiles) -> list[MirrorFile]:
    bags = {partition: RowBag(rows) for partition, rows in files.schema.by_partition(leaving)}
    kept = []
    searched = sum(file.size for file in current if file.partition in bags)
    with Progress("Removing rows from the mirror", searched) as progress:
        for file in current:
            found = None
            if bag := bags.get(file.partition):
                with files.opened(file) as data:
                    found = bag.take_from_file(data, files.schema.schema.columns)
                progress.advance(file.size)
            kept += files.write(files.rows_of(file, without=found)) if found else [file]
    if any(bags.values()):
        raise Refused("The changes delete rows that the mirror does not have.")
    return kept


def _with_small_files_merged(
    current: list[MirrorFile], changed: set[Partition], files: MirrorFiles
) -> list[MirrorFile]:
    small: dict[Partition, list[MirrorFile]] = defaultdict(list)
    result: list[MirrorFile] = []
    for file in current:
        is_small = file.size < _SMALL_FILE_BYTES and file.partition in changed
        (small[file.partition] if is_small else result).append(file)
    for some in small.values():
        are_many = len(some) > _MOST_SMALL_FILES
        result += files.write(r for file in some for r in files.rows_of(file)) if are_many else some
    return result
