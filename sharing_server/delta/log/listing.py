"""Which files a table's log has, and which of them it takes to rebuild a version."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import orjson

from sharing_server.errors import BrokenTable, DamagedLog, FileChanged, VersionGone
from sharing_server.storage.folder import FileInfo, Folder

LOG_DIRECTORY = "_delta_log"

_BYTES_PER_FILE = 400
_NAME = re.compile(
    rf"{LOG_DIRECTORY}/(?P<version>\d{{20}})\.(?:"
    r"(?P<commit>json)|(?P<checksum>crc)|(?P<compacted_to>\d{20})\.compacted\.json"
    r"|checkpoint(?:\.\d{10}\.(?P<parts>\d{10}))?\.parquet"
    r"|checkpoint\.(?P<uuid>[0-9a-fA-F-]{36})\.(?:json|parquet))"
)


def commit_name(version: int) -> str:
    return f"{LOG_DIRECTORY}/{version:020}.json"


async def list_log(folder: Folder, first: int, last: int | None = None) -> list[FileInfo]:
    """Lists the log's files from version `first` to `last`, or to its end."""
    # ':' sorts just after the digits, and before _sidecars and _staged_commits.
    before = ":" if last is None else f"{last + 1:020}"
    return await folder.files(LOG_DIRECTORY, f"{first:020}", before)


async def last_checkpoint(folder: Folder) -> tuple[int, object]:
    """Reads the version in `_last_checkpoint`, or 0, and its count of files if it gives one."""
    try:
        file = await folder.stat(f"{LOG_DIRECTORY}/_last_checkpoint")
        hint = orjson.loads(await folder.read(file)) if file else {}
        return int(hint["version"]), hint.get("numOfAddFiles")
    except (FileChanged, ValueError, KeyError, TypeError):
        return 0, None


@dataclass(frozen=True)
class Checkpoint:
    """The files of one complete checkpoint."""

    version: int
    parts: tuple[FileInfo, ...]


@dataclass(frozen=True)
class CommitFile:
    """A commit, or a compaction of several, that brings a table up to `version`."""

    version: int
    file: FileInfo


class LogSegment(NamedTuple):
    """The log files from which one version is rebuilt."""

    checkpoint: Checkpoint | None
    commits: list[CommitFile]


@dataclass(frozen=True)
class LogListing:
    """Every usable log file from version `floor` on. Never changed once built."""

    floor: int
    commits: dict[int, FileInfo] = field(default_factory=dict)
    checksums: dict[int, FileInfo] = field(default_factory=dict)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    compactions: dict[int, tuple[CommitFile, ...]] = field(default_factory=dict)

    def including(self, files: Iterable[FileInfo], floor: int | None = None) -> "LogListing":
        """Gives a new listing with these files too, but for those that are not usable."""
        new = LogListing(
            self.floor if floor is None else floor,
            dict(self.commits),
            dict(self.checksums),
            dict(self.checkpoints),
            dict(self.compactions),
        )
        checkpoints: dict[tuple[int, int, str], list[FileInfo]] = {}
        for file in files:
            if not (name := _NAME.fullmatch(file.name)):
                continue
            version = int(name["version"])
            if name["commit"]:
                new.commits[version] = file
            elif not file.size:
                continue  # Still being written, and optional anyway.
            elif name["checksum"]:
                new.checksums[version] = file
            elif name["compacted_to"]:
                step = CommitFile(int(name["compacted_to"]), file)
                new.compactions[version] = (*new.compactions.get(version, ()), step)
            else:
                attempt = (version, int(name["parts"] or 1), file.name if name["uuid"] else "")
                checkpoints.setdefault(attempt, []).append(file)
        for (version, count, _), parts in sorted(checkpoints.items()):
            if len(parts) >= count:
                new.checkpoints[version] = Checkpoint(version, tuple(parts[:count]))
        return new

    def agrees_with(self, other: "LogListing") -> bool:
        """Whether no commit or checkpoint that both have listed was changed in between."""
        fewer, more = sorted((self, other), key=lambda listing: len(listing.commits))
        parts = {file.name: file for each in more.checkpoints.values() for file in each.parts}
        return all(
            more.commits.get(at, file).is_same(file) for at, file in fewer.commits.items()
        ) and all(
            parts.get(file.name, file).is_same(file)
            for each in fewer.checkpoints.values()
            for file in each.parts
        )

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_FILE * (len(self.commits) + len(self.checksums) + len(self.checkpoints))

    @cached_property
    def oldest_commit(self) -> int | None:
        return min(self.commits, default=None)

    @cached_property
    def _checkpoint_versions(self) -> list[int]:
        return sorted(self.checkpoints)

    @cached_property
    def _versions_after_gaps(self) -> list[int]:
        return sorted(self.commits.keys() - {version + 1 for version in self.commits})

    @property
    def latest(self) -> int | None:
        return max((*self.commits, *self.checkpoints), default=None)

    def file_at(self, version: int) -> FileInfo | None:
        """Gives the file that stands for a version: its commit, or failing that its checkpoint."""
        if version not in self.commits and version in self.checkpoints:
            return self.checkpoints[version].parts[0]
        return self.commits.get(version)

    def checkpoint_for(self, version: int) -> Checkpoint | None:
        """Finds the newest checkpoint at or before a version."""
        usable = bisect_right(self._checkpoint_versions, version)
        return self.checkpoints[self._checkpoint_versions[usable - 1]] if usable else None

    def reaches(self, version: int) -> bool:
        """Whether older files could not help in rebuilding a version."""
        return self.floor == 0 or self.checkpoint_for(version) is not None

    @property
    def has_a_start(self) -> bool:
        """Whether any version can be rebuilt from it: it has a checkpoint, or version 0."""
        return bool(self.checkpoints) or 0 in self.commits or 0 in self.compactions

    def unbroken_from(self, latest: int) -> int:
        """Finds the earliest version from which every one can be read and has its commit."""
        first = latest
        if latest - 1 in self.commits:
            first = self._versions_after_gaps[bisect_left(self._versions_after_gaps, latest) - 1]
        if first == 0:
            return 0
        bases = self._checkpoint_versions[bisect_left(self._checkpoint_versions, first - 1) :]
        return max(first, bases[0] if bases else latest)

    def steps(self, after: int, version: int) -> list[CommitFile] | None:
        """Gives the files that lead from one version to another; None if there is a gap."""
        steps = self._steps_towards(after, version)
        return steps if (steps[-1].version if steps else after) == version else None

    def segment(self, version: int) -> LogSegment:
        """Finds the newest checkpoint to rebuild a version from, and the steps after it."""
        checkpoint = self.checkpoint_for(version)
        base = checkpoint.version if checkpoint else -1
        steps = self._steps_towards(base, version)
        reached = steps[-1].version if steps else base
        if reached != version:
            raise self.missing(reached + 1, version)
        return LogSegment(checkpoint, steps)

    def commit(self, version: int) -> FileInfo:
        """Gives a version's commit file, or raises the error that explains its absence."""
        if version not in self.commits:
            raise self.missing(version, version)
        return self.commits[version]

    def missing(self, absent: int, wanted: int) -> VersionGone | BrokenTable:
        """Gives the error for an absent commit: log cleanup if among the oldest, or else a gap."""
        usable = [at for at in self.checkpoints if at >= wanted]
        if usable and all(version > absent for version in self.commits):
            earliest = min(usable) if min(usable) in self.commits else min(usable) + 1
            return VersionGone(
                f"Version {wanted} is no longer in the table's log. The earliest usable version "
                f"is {earliest}: start there, or from a new snapshot."
            )
        return DamagedLog(
            f"The table's log has a gap: version {absent} is missing, so version {wanted} cannot "
            "be read. The provider must restore the missing commit."
        )

    def _steps_towards(self, after: int, version: int) -> list[CommitFile]:
        """Gives the files that lead towards a version, as far as the first gap.

        Uses a compaction only to bridge missing commits, as some writers' are not reconciled.
        """
        steps = []
        while after < version:
            options = [
                step
                for step in self.compactions.get(after + 1, ())
                if step.version <= version
                and any(at not in self.commits for at in range(after + 1, step.version + 1))
            ]
            if after + 1 in self.commits:
                options.append(CommitFile(after + 1, self.commits[after + 1]))
            if not options:
                break
            steps.append(max(options, key=lambda step: step.version))
            after = steps[-1].version
        return steps
