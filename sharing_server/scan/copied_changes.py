"""Puts copies in the place of the files that a range of commits names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.batch_parts import joined
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.changes import VersionChange
from sharing_server.memory import MemoryShare
from sharing_server.scan.copy_sources import CopySource, might_pass
from sharing_server.scan.runs import FILES_PER_RUN, Run, memory_to_plan

_MOST_PIECES_PER_RUN = 256


@dataclass(frozen=True)
class CommitPiece:
    """Some of a commit's file actions, which can be copied without the others."""

    change: VersionChange
    number: int
    batch: FileBatch
    rows: range


async def copied_changes(
    source: CopySource, changes: Sequence[VersionChange], *, change_feed: bool
) -> list[FileBatch]:
    """Gives each change's files as the recipient gets them, with the columns of the log alone."""
    pieces = await threads.compute(lambda: [p for change in changes for p in pieces_of(change)])
    if (count := sum(len(piece.rows) for piece in pieces)) <= FILES_PER_RUN:
        async with memory_to_plan(count) as share:
            batches = await _planned(source, change_feed, pieces, share)
    else:
        plan = partial(_planned, source.in_the_background(), change_feed)
        # The policy decides which of a commit's actions are among the changes.
        policy = source.table.policy
        shared = policy.fingerprint, policy.start_version > 0, policy.history_window, change_feed

        def run_of(group: list[CommitPiece]) -> Run:
            sources = {source.run_key(piece.change.configuration): None for piece in group}
            parts = tuple((p.change.version, p.number, len(p.rows)) for p in group)
            return Run((shared, *sources, parts), partial(plan, group))

        runs = await threads.compute(lambda: [*map(run_of, _groups(pieces))])
        batches = [batch for result in await source.in_runs(runs) for batch in result]
    by_version: dict[int, list[FileBatch]] = {change.version: [] for change in changes}
    for piece, batch in zip(pieces, batches, strict=True):
        by_version[piece.change.version].append(batch)
    return [joined(own, source.latest.spilled) for own in by_version.values()]


def pieces_of(change: VersionChange) -> Iterator[CommitPiece]:
    """Cuts a commit up. Change files stay together, and so do an add and a remove of one file."""
    files, number = change.files, 0
    if files.has_kind(Kind.CDC):
        yield CommitPiece(change, 0, files, range(len(files)))
        return
    for batch in files.batches:
        step = len(batch) if batch.summary.has_deletion_vectors else FILES_PER_RUN
        for start in range(0, len(batch) or 1, step):
            yield CommitPiece(change, number, batch, range(start, min(start + step, len(batch))))
            number += 1


def _groups(pieces: Sequence[CommitPiece]) -> Iterator[list[CommitPiece]]:
    group: list[CommitPiece] = []
    rows = 0
    for piece in pieces:
        is_full = rows + len(piece.rows) > FILES_PER_RUN or len(group) == _MOST_PIECES_PER_RUN
        if group and is_full:
            yield group
            group, rows = [], 0
        group.append(piece)
        rows += len(piece.rows)
    yield group


async def identified(source: CopySource, piece: CommitPiece, change_feed: bool) -> FileBatch:
    """Gives a piece's actions with their copies' ids, but for those that the filter rules out."""
    at, rows = piece.change.configuration, piece.rows
    own = await threads.compute_over(
        len(rows), lambda: FileBatch.concat([piece.batch.rows[rows.start : rows.stop]])
    )
    files = await source.with_ids(own, at, change_feed)
    passing = await threads.compute_over(len(rows), might_pass, files, source.spec(at))
    # Of a changed vector, the copy has rows that the statistics may no longer count.
    return files.where(pc.or_(passing, files["other_vector"].is_valid()))


async def _planned(
    source: CopySource, change_feed: bool, pieces: Sequence[CommitPiece], share: MemoryShare
) -> list[FileBatch]:
    async def netted(files: FileBatch, piece: CommitPiece) -> FileBatch:
        if (spec := source.spec(piece.change.configuration)).hides_values and change_feed:
            folders = source.table.folders(source.latest)
            files = await source.table.rewriter.net_changes(files, spec, folders)
        return files.without_added_columns()

    async with share.waiting():
        batches = [
            (await identified(source, p, change_feed), p.change.configuration) for p in pieces
        ]
    made = await source.copied(batches, share, for_a_stream=not change_feed)
    async with share.waiting():
        return [await netted(*pair) for pair in zip(made, pieces, strict=True)]
