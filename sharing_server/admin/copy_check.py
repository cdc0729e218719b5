"""Tries to copy a sample of a table's files, so that `check` fails where a query would."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from sharing_server.admin.file_check import FileFacts
from sharing_server.rewrite.making import try_copy
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.rows.table_files import TableFolders


@dataclass(frozen=True)
class Allowance:
    """How much of a sample may be tried."""

    files: int
    bytes: int
    least_files: int = 0
    """So many are tried whatever their size."""


@dataclass(frozen=True)
class _Candidate:
    task: CopyTask
    size: int
    time: int


@dataclass
class CopySample:
    """Some of the copies that one reader needs.

    It has one of each layout, and then the newest and the oldest files in turn, since writers
    change over a table's life.
    """

    allowance: Allowance
    original_bytes: int = 0
    """The size of all the files that need a copy."""
    _by_layout: dict[Hashable, _Candidate] = field(default_factory=dict)
    _ends: list[_Candidate] = field(default_factory=list)

    def add(
        self, tasks: Iterable[CopyTask], facts: Mapping[str, FileFacts], times: Mapping[str, int]
    ) -> None:
        for task in tasks:
            candidate = _Candidate(task, facts[task.key].size, times[task.key])
            self.original_bytes += candidate.size
            self._ends.append(candidate)
            if len(self._by_layout) < self.allowance.files:
                self._by_layout.setdefault(facts[task.key].layout, candidate)
        ordered = sorted(self._ends, key=lambda each: each.time)
        turns = range(min(len(ordered), self.allowance.files))
        self._ends = [ordered[n // 2 if n % 2 else -1 - n // 2] for n in turns]

    def chosen(self) -> list[tuple[CopyTask, int]]:
        """Gives the tasks to try, each with the size of its original."""
        distinct = {each.task.id: each for each in (*self._by_layout.values(), *self._ends)}
        candidates = [*distinct.values()][: self.allowance.files]
        totals = accumulate(each.size for each in candidates)
        fitting = sum(total <= self.allowance.bytes for total in totals)
        return [(c.task, c.size) for c in candidates[: max(fitting, self.allowance.least_files)]]


@dataclass
class CopyTrials:
    """Copies of one table's files, each tried once for all the readers that need it."""

    sources: TableFolders
    scratch: Path
    _sizes: dict[str, int] = field(default_factory=dict)

    async def bytes_needed(self, sample: CopySample) -> int:
        """Tries a sample, and estimates the size of all the copies that it stands for."""
        originals = copies = 0
        for task, size in sample.chosen():
            if task.id not in self._sizes:
                self._sizes[task.id] = await try_copy(task, self.sources, self.scratch)
            originals, copies = originals + size, copies + self._sizes[task.id]
        return sample.original_bytes * copies // originals if originals else sample.original_bytes
