"""Applies commits to a set of live files (Delta protocol, "Action Reconciliation").

Old batches are masked, not copied, so a new version costs about as much as what it changed.
"""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import BATCH_ROWS, FileBatch, Kind
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.actions.key_search import KeySearch
from sharing_server.turns import turn

_MOST_ACTIONS_AT_ONCE = 100_000
_MOST_SMALL_PARTS = 8
_SMALL_ROWS = BATCH_ROWS // 4
_SMALL_BYTES = 3 << 20
_MERGED_BYTES = 12 << 20


def advance(
    live: FileSet,
    commits: Sequence[FileBatch],
    spill: Callable[[FileBatch], FileBatch] = lambda batch: batch,
) -> FileSet:
    """Gives the files that are live after some commits.

    `spill` takes the batches that small commits have been merged into out of memory.
    """
    for group in _groups([batch for commit in commits for batch in commit.batches]):
        live = _tidied(_advanced(live, group), spill)
    return live


def replacements(
    live: FileSet, commits: Sequence[FileBatch]
) -> tuple[FileBatch, list[tuple[list[int], list[int]]]]:
    """Tells for each of a few small commits which live files it ends, and which it brings.

    Gives all those files with a `position` column, and for each commit two lists of positions.
    """
    actions = FileBatch.concat(commit.rows for commit in commits)
    named = KeySearch(set(actions["key"].to_pylist()), among=len(live)).among(live)
    files = FileBatch.concat([*(part.pick(part.batch.rows) for part in named), actions.rows])
    rows, start, steps = files.tuples("kind", "key", "dv_id"), len(named), []
    current = {key: row for row, (_, key, _) in enumerate(rows[:start])}
    for commit in commits:
        own, start = range(start, start + len(commit)), start + len(commit)
        before = {rows[row][1]: current.get(rows[row][1]) for row in own}
        for row in own:
            kind, key, vector = rows[row]
            if kind == Kind.ADD:
                current[key] = row
            elif kind == Kind.REMOVE and key in current and rows[current[key]][2] == vector:
                del current[key]
        changed = [(was, current.get(k)) for k, was in before.items() if was != current.get(k)]
        ended = [was for was, _ in changed if was is not None]
        steps.append((ended, [now for _, now in changed if now is not None]))
    files = files.with_columns(position=pa.arange(0, len(files)))
    used = pa.array([row for step in steps for side in step for row in side], pa.int64())
    return files.where(pc.is_in(files["position"], used)), steps


def _groups(batches: Sequence[FileBatch]) -> Iterator[Sequence[FileBatch]]:
    """Groups batches to bound memory, as each action is a few Python objects while applied."""
    start = actions = 0
    for end, batch in enumerate(batches, 1):
        actions += len(batch)
        if actions >= _MOST_ACTIONS_AT_ONCE or end == len(batches):
            yield batches[start:end]
            start, actions = end, 0


def _advanced(live: FileSet, commits: Sequence[FileBatch]) -> FileSet:
    added: dict[str, tuple[int, int, str | None]] = {}
    superseded: set[str] = set()
    removed: set[tuple[str, str | None]] = set()
    for index, commit in enumerate(commits):
        with turn():
            for row, (kind, key, vector) in enumerate(commit.tuples("kind", "key", "dv_id")):
                if kind == Kind.ADD:
                    added[key] = (index, row, vector)
                    superseded.add(key)
                elif kind == Kind.REMOVE:
                    # A remove names a file together with its vector, and misses any other pairing.
                    removed.add((key, vector))
                    if key in added and added[key][2] == vector:
                        del added[key]

    touched = KeySearch(superseded | {key for key, _ in removed}, among=len(live))

    def survivors(batch: FileBatch) -> pa.Array | None:
        if (suspects := touched.suspects(batch)) is None:
            return None
        suspected = FileBatch(batch.rows.select(["key", "dv_id"]).filter(suspects))
        pairs = suspected.tuples("key", "dv_id")
        gone = pa.array([pair[0] in superseded or pair in removed for pair in pairs])
        return pc.invert(pc.replace_with_mask(suspects, suspects, gone))

    masks = [[False] * len(commit) for commit in commits]
    for index, row, _ in added.values():
        masks[index][row] = True
    new = (
        MaskedBatch(commit, None if all(mask) else pa.array(mask, pa.bool_()))
        for commit, mask in zip(commits, masks, strict=True)
    )
    old = live.where(survivors) if superseded or removed else live
    return FileSet([*old, *new])


def _tidied(live: FileSet, spill: Callable[[FileBatch], FileBatch]) -> FileSet:
    """Merges parts once many are small, as each costs every query a little."""
    small = [part for part in live if _is_small(part)]
    if len(small) <= _MOST_SMALL_PARTS:
        return live
    parts = [part for part in live if not _is_small(part)]
    group: list[pa.RecordBatch] = []
    rows = size = 0
    for part in small:
        group.append(part.pick(part.batch.rows))
        rows, size = rows + len(part), size + group[-1].nbytes
        if rows >= BATCH_ROWS or size >= _MERGED_BYTES or part is small[-1]:
            merged = MaskedBatch(FileBatch.concat(group))
            parts.append(merged if _is_small(merged) else MaskedBatch(spill(merged.batch)))
            group, rows, size = [], 0, 0
    return FileSet(parts)


def _is_small(part: MaskedBatch) -> bool:
    if len(part) >= _SMALL_ROWS:
        return False
    # A summary would cost a commit of a few files more than all else.
    row_bytes = part.batch.summary.row_bytes if part.batch.is_on_disk or len(part) > 16 else 0
    return len(part) * row_bytes < _SMALL_BYTES
