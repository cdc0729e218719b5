"""Puts a range's files in (version, id, action) order, and cuts one page out of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import BATCH_ROWS, FileBatch
from sharing_server.delta.changes import Change
from sharing_server.scan.id_order import IdOrder
from sharing_server.scan.spec import RangeCursor

_ORDER = [("version", "ascending"), ("id", "ascending"), ("kind", "ascending")]


class RangePage:
    """One page of a range, from a cursor on."""

    def __init__(self, cursor: RangeCursor, size: int | None, order: IdOrder) -> None:
        self._cursor = cursor
        self._size = size
        self._order = order
        self.following: RangeCursor | None = None
        """Where the next page starts, once `runs` has stopped short of the range's end."""

    def runs(self, changes: Sequence[Change]) -> Iterator[tuple[Change, bool, FileBatch]]:
        """Runs of files that share a configuration. With each comes its first version's change,
        and whether that version is one that no line has spoken of yet."""
        cursor, sent = self._cursor, 0
        for group in _groups(changes[cursor.version - cursor.first :]):
            is_new = group[0].version > cursor.version
            if is_new:
                cursor = replace(cursor, version=group[0].version, after="")
            rows = self._ordered(group, cursor)
            count = self._fitting(rows, sent)
            yield group[0], is_new, FileBatch(rows[:count])
            sent += count
            if count:
                version, id = _key(rows, count - 1)
                cursor = replace(cursor, version=version, after=id.hex())
            if count < len(rows):
                self.following = cursor
                return

    def _ordered(self, group: Sequence[Change], cursor: RangeCursor) -> pa.RecordBatch:
        files = FileBatch.concat(change.files.rows for change in group)
        owners = pa.array(
            [i for i, change in enumerate(group) for _ in range(len(change.files))], pa.int32()
        )
        rows = files.with_columns(
            id=self._order.ids(files),
            version=pa.array([change.version for change in group]).take(owners),
            timestamp=pa.array([change.timestamp for change in group]).take(owners),
        ).rows
        unsent = pc.or_(
            pc.greater(rows["version"], cursor.version),
            self._order.later_than(rows["id"], cursor.after),
        )
        return rows.filter(unsent).sort_by(_ORDER)

    def _fitting(self, rows: pa.RecordBatch, sent: int) -> int:
        """How many rows fit the page. A file's remove and add stay together, to share a URL."""
        count = len(rows) if self._size is None else max(0, min(len(rows), self._size - sent))
        if 0 < count < len(rows) and _key(rows, count - 1) == _key(rows, count):
            return count - 1 if sent or count > 1 else count + 1
        return count


def _groups(changes: Sequence[Change]) -> Iterator[list[Change]]:
    """Groups small commits, which is much cheaper than handling one at a time."""
    group: list[Change] = []
    rows = 0
    for change in changes:
        if group and (change.changes_metadata or change.changes_protocol or rows >= BATCH_ROWS):
            yield group
            group, rows = [], 0
        group.append(change)
        rows += len(change.files)
    yield group


def _key(rows: pa.RecordBatch, index: int) -> tuple[int, bytes]:
    return rows["version"][index].as_py(), rows["id"][index].as_py()
