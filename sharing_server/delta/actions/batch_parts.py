"""Batches that are made of several, or are a part of one, so that many files can lie on disk."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from sharing_server.delta.actions.file_batch import FileBatch, Summary

Spill = Callable[[FileBatch], FileBatch]
"""A function that moves a batch out of memory, and gives what stands for it. It blocks."""

_SLICE_OVERHEAD_BYTES = 1_000
_ROWS_WORTH_SPILLING = 8192


class JoinedBatch(FileBatch):
    """The actions of a large commit. They are put into one batch only if that is asked for."""

    def __init__(self, batches: Sequence[FileBatch], spill: Spill) -> None:
        self._batches, self.spill = batches, spill
        self._memos = {}

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    @property
    def batches(self) -> Sequence[FileBatch]:
        return self._batches

    def memory_parts(self) -> Sequence[FileBatch]:
        return (self, *self._batches)

    @property
    def rows(self) -> pa.RecordBatch:
        parts = (batch.rows for batch in self._batches)
        return self.memo("joined", lambda: self.spill(FileBatch.concat(parts))).rows

    @property
    def _own_bytes(self) -> int:
        """The size of the joined copy, if there is one.

        Its batches are weighed by themselves. The copy counts even if it is on disk, where nothing
        else would bound it.
        """
        if "joined" not in self._memos:
            return 0
        summaries = (batch.summary for batch in self._batches)
        return sum(each.files * each.row_bytes for each in summaries)


class SlicedBatch(FileBatch):
    """The actions of a small commit, in a batch that it shares with its neighbours."""

    def __init__(self, whole: FileBatch, start: int, count: int) -> None:
        self._whole, self._start, self._count = whole, start, count
        self._memos = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, column: str) -> pa.Array:
        return self._whole[column].slice(self._start, self._count)

    @property
    def rows(self) -> pa.RecordBatch:
        return self._whole.rows.slice(self._start, self._count)

    def memory_parts(self) -> Sequence[FileBatch]:
        return (self, self._whole)

    @property
    def is_on_disk(self) -> bool:
        return self._whole.is_on_disk

    def require_intact(self) -> None:
        self._whole.require_intact()

    @cached_property
    def summary(self) -> Summary:
        whole = self._whole.summary
        if whole.has_deletion_vectors or whole.has_odd_keys:
            return FileBatch(self.rows).summary
        return replace(whole, files=len(self), size=sum(filter(None, self["size"].to_pylist())))

    @property
    def _own_bytes(self) -> int:
        return _SLICE_OVERHEAD_BYTES


def joined(batches: Sequence[FileBatch], spill: Spill) -> FileBatch:
    """Gives one or more batches as one, without copying them."""
    return batches[0] if len(batches) == 1 else JoinedBatch(batches, spill)


def spilled_together(batches: Sequence[FileBatch], spill: Spill) -> list[FileBatch]:
    """Moves some batches with the same columns into one file, and gives what stands for each."""
    if len(batches) == 1:
        return [spill(batches[0])]
    whole, start, slices = spill(FileBatch.concat(each.rows for each in batches)), 0, []
    for batch in batches:
        slices.append(SlicedBatch(whole, start, len(batch)))
        start += len(batch)
    return [*slices]


class _Packer:
    """Collects batches with the same columns, and moves them to disk as soon as they are many."""

    def __init__(self, spill: Spill) -> None:
        self.batches: list[FileBatch] = []
        self._spill = spill
        self._in_memory: list[int] = []
        self._rows = 0

    def add(self, batch: FileBatch) -> None:
        """Adds a batch that has just been made. Blocks."""
        self.batches.append(batch)
        self._in_memory.append(len(self.batches) - 1)
        self._rows += len(batch)
        if self._rows >= _ROWS_WORTH_SPILLING:
            moved = spilled_together([self.batches[i] for i in self._in_memory], self._spill)
            for index, each in zip(self._in_memory, moved, strict=True):
                self.batches[index] = each
            self._in_memory, self._rows = [], 0


def map_commits(
    commits: Sequence[FileBatch], change: Callable[[int, FileBatch], FileBatch], spill: Spill
) -> list[FileBatch]:
    """Changes the actions of some commits a batch at a time, in bounded memory. Blocks.

    `change` gets the commit's index and a batch, and may give that very batch back.
    """
    packer, results = _Packer(spill), list[list[FileBatch | int]]()
    for index, commit in enumerate(commits):
        results.append([])
        for batch in commit.batches:
            changed = change(index, batch)
            results[-1].append(batch if changed is batch else len(packer.batches))
            if changed is not batch:
                packer.add(changed)
    return [
        commit
        if not any(isinstance(each, int) for each in parts)
        else joined([packer.batches[p] if isinstance(p, int) else p for p in parts], spill)
        for commit, parts in zip(commits, results, strict=True)
    ]
