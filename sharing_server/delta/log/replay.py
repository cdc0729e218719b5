"""Applies commits to a set of live files (Delta protocol, "Action Reconciliation").

Old batches are masked, not copied, so a new version costs about as much as what it changed.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import BATCH_ROWS, FileBatch, Kind
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch

_MOST_SMALL_PARTS = 8


def advance(live: FileSet, commits: Sequence[FileBatch]) -> FileSet:
    added: dict[str, tuple[int, int, str | None]] = {}
    superseded: set[str] = set()
    removed: set[tuple[str, str | None]] = set()
    for index, commit in enumerate(commits):
        for row, (kind, key, vector) in enumerate(commit.tuples("kind", "key", "dv_id")):
            if kind == Kind.ADD:
                added[key] = (index, row, vector)
                superseded.add(key)
            elif kind == Kind.REMOVE:
                # A remove names a file together with its vector, and misses any other pairing.
                removed.add((key, vector))
                if key in added and added[key][2] == vector:
                    del added[key]

    touched = pa.array(superseded | {key for key, _ in removed}, pa.string())

    def survivors(batch: FileBatch) -> pa.Array | None:
        suspects = pc.is_in(batch["key"], touched)
        if not suspects.true_count:
            return None
        pairs = FileBatch(batch.rows.select(["key", "dv_id"]).filter(suspects)).tuples(
            "key", "dv_id"
        )
        gone = pa.array([pair[0] in superseded or pair in removed for pair in pairs])
        return pc.invert(pc.replace_with_mask(suspects, suspects, gone))

    masks = [[False] * len(commit) for commit in commits]
    for index, row, _ in added.values():
        masks[index][row] = True
    new = (
        MaskedBatch(commit).where(pa.array(mask, pa.bool_()))
        for commit, mask in zip(commits, masks, strict=True)
    )
    old = live.where(survivors) if len(touched) else live
    return _tidied(FileSet([*old, *new]))


def _tidied(live: FileSet) -> FileSet:
    """Merges parts once many are small, as each costs every query a little."""
    small = [part for part in live if len(part) < BATCH_ROWS // 4]
    if len(small) <= _MOST_SMALL_PARTS:
        return live
    parts = [part for part in live if len(part) >= BATCH_ROWS // 4]
    group: list[pa.RecordBatch] = []
    rows = 0
    for part in small:
        group.append(part.pick(part.batch.rows))
        rows += len(part)
        if rows >= BATCH_ROWS or part is small[-1]:
            parts.append(MaskedBatch(FileBatch.concat(group)))
            group, rows = [], 0
    return FileSet(parts)
