"""Tries to copy a sample of a table's files, so that `check` fails where a query would."""

from pathlib import Path

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.rewrite.making import try_copy
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.tasks import tasks_of, with_copy_ids
from sharing_server.scan.results import SnapshotScan

_MOST_FILES = 50
_MOST_BYTES = 256 << 20


async def try_copies(originals: SnapshotScan, spec: CopySpec, scratch: Path) -> int:
    """Copies a sample of a scan's files, and gives how many it tried. No copy is kept."""
    sample = await threads.compute(_sample, originals)
    if sample is None:
        return 0
    for task in tasks_of(with_copy_ids(sample, spec, change_feed=False), spec):
        await try_copy(task, originals.folders, scratch)
    return len(sample)


def _sample(scan: SnapshotScan) -> FileBatch | None:
    """Picks the newest and the oldest files in turn, since writers change over a table's life."""
    ends = []
    for part in scan.files():
        rows = part.pick(part.batch.rows)
        ends.append(rows.take(pc.sort_indices(rows["time"]).take(_from_both_ends(len(rows)))))
    if not ends:
        return None
    rows = FileBatch.concat(ends).rows.sort_by("time")
    rows = rows.take(_from_both_ends(len(rows)))
    fitting = pc.less_equal(pc.cumulative_sum(rows["size"]), _MOST_BYTES).true_count
    return FileBatch(rows[: max(1, fitting)])


def _from_both_ends(count: int) -> list[int]:
    return [n // 2 if n % 2 else count - 1 - n // 2 for n in range(min(count, _MOST_FILES))]
