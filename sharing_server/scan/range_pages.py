"""Puts a range's files in (version, id, action) order, and cuts one page out of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.batch_parts import JoinedBatch
from sharing_server.delta.actions.file_batch import BATCH_ROWS, FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.changes import VersionChange
from sharing_server.scan.id_order import BEYOND_EVERY_ID, IdOrder, bounds_of_part
from sharing_server.scan.spec import RangeCursor

_BATCH_BYTES = 2 << 20
_MOST_GROUPED_FILES = 8192
_MOST_GROUPED = 256
_ORDER = [("version", "ascending"), ("id", "ascending"), ("kind", "ascending")]


class RangePage:
    """One page of a range, from a cursor on."""

    def __init__(self, cursor: RangeCursor, size: int | None, order: IdOrder) -> None:
        self._cursor = cursor
        self._size = size
        self._order = order
        self.following: RangeCursor | None = None
        """Where the next page starts, once `runs` has stopped short of the range's end."""

    def runs(
        self, changes: Sequence[VersionChange]
    ) -> Iterator[tuple[VersionChange, bool, FileBatch]]:
        """Yields the page's files, in runs that share a configuration.

        With each comes its first version's change, and whether no line has spoken of that version
        yet.
        """
        cursor, sent = self._cursor, 0
        for group in _groups(changes[cursor.version - changes[0].version :]):
            is_new = group[0].version > cursor.version
            if is_new:
                cursor = replace(cursor, version=group[0].version, after="")
            for files in self._in_parts(group, cursor):
                keys = self._ordered(files, group, cursor)
                count = self._fitting(keys, sent)
                step = _BATCH_BYTES * len(files) // max(1, files.rows.nbytes)
                step = max(1, min(BATCH_ROWS, step))
                for start in range(0, count or 1, step):
                    yield (
                        group[0],
                        is_new,
                        self._taken(files, keys[start : min(count, start + step)]),
                    )
                    is_new = False
                sent += count
                if count:
                    version, id = _key(keys, count - 1)
                    cursor = replace(cursor, version=version, after=id.hex())
                if count < len(keys):
                    self.following = cursor
                    return
        if changes[-1].version < cursor.last:
            self.following = replace(
                cursor, version=changes[-1].version, after=BEYOND_EVERY_ID.hex()
            )

    def _in_parts(self, group: Sequence[VersionChange], cursor: RangeCursor) -> Iterator[FileBatch]:
        """Yields a group's actions: at once, or those of a large commit by ranges of their ids."""
        files = group[0].files
        if len(group) > 1:
            yield FileBatch.concat(batch.rows for c in group for batch in c.files.batches)
        elif not isinstance(files, JoinedBatch):
            yield files
        else:
            yield FileBatch(files.batches[0].rows[:0])  # So that even an empty page tells of it.
            whole, parts = FileSet(map(MaskedBatch, files.batches)), -(-len(files) // BATCH_ROWS)
            for after, until in (bounds_of_part(part, parts) for part in range(parts)):
                after = max(after, bytes.fromhex(cursor.after))
                if after < until and (some := self._order.between(whole, after, until)):
                    # A long reply may have to wait for its reader.
                    some = files.spill(some) if self._size is None else some
                    yield some

    def _ordered(
        self, files: FileBatch, group: Sequence[VersionChange], cursor: RangeCursor
    ) -> pa.RecordBatch:
        """Gives the sorted keys of the actions that are yet to be sent.

        The rows themselves are copied only bit by bit.
        """
        lengths = [len(change.files) for change in group] if len(group) > 1 else [len(files)]
        ends = pa.array(accumulate(lengths, initial=0), pa.int32())
        owners = pc.list_parent_indices(pa.ListArray.from_arrays(ends, files["kind"]))
        keys = pa.record_batch(
            {
                "version": pa.array([change.version for change in group]).take(owners),
                "timestamp": pa.array([change.timestamp for change in group]).take(owners),
                "id": self._order.ids(files),
                "kind": files["kind"],
                "row": pa.arange(0, len(files)),
            }
        )
        unsent = pc.or_(
            pc.greater(keys["version"], cursor.version),
            self._order.later_than(keys["id"], cursor.after),
        )
        return keys.filter(unsent).sort_by(_ORDER)

    def _taken(self, files: FileBatch, keys: pa.RecordBatch) -> FileBatch:
        added = {name: keys[name] for name in ("id", "version", "timestamp")}
        batch = FileBatch(files.rows.take(keys["row"])).with_columns(**added)
        return batch.remember_digests(self._order.algorithm, keys["id"])

    def _fitting(self, rows: pa.RecordBatch, sent: int) -> int:
        """Counts the rows that fit the page.

        A file's remove and add stay together, to share a URL.
        """
        count = len(rows) if self._size is None else max(0, min(len(rows), self._size - sent))
        if 0 < count < len(rows) and _key(rows, count - 1) == _key(rows, count):
            return count - 1 if sent or count > 1 else count + 1
        return count


def _groups(changes: Sequence[VersionChange]) -> Iterator[list[VersionChange]]:
    """Groups small commits, which is much cheaper than handling one at a time."""
    group: list[VersionChange] = []
    rows = 0
    for change in changes:
        is_full = rows + len(change.files) > _MOST_GROUPED_FILES or len(group) >= _MOST_GROUPED
        if group and (change.changes_metadata or change.changes_protocol or is_full):
            yield group
            group, rows = [], 0
        group.append(change)
        rows += len(change.files)
    yield group


def _key(rows: pa.RecordBatch, index: int) -> tuple[int, bytes]:
    return rows["version"][index].as_py(), rows["id"][index].as_py()
