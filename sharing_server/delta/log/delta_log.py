"""A table's log as it stood at one moment, and any version read from it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from sharing_server import threads
from sharing_server.delta.actions.file_batch import Kind
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.actions.key_search import prepare_key_search
from sharing_server.delta.configuration import Action, TableConfiguration
from sharing_server.delta.index.store import Draft, IndexedFiles
from sharing_server.delta.index.table_cache import TableCache
from sharing_server.delta.log import checkpoint as checkpoints
from sharing_server.delta.log.commit import Commit, parse_commit, parse_together
from sharing_server.delta.log.large_commit import LARGE_COMMIT_BYTES, read_large_commit
from sharing_server.delta.log.listing import (
    Checkpoint,
    CommitFile,
    LogListing,
    LogSegment,
    last_checkpoint,
    list_log,
)
from sharing_server.delta.log.replay import advance
from sharing_server.errors import DamagedLog, VersionGone
from sharing_server.storage.folder import FileInfo, Folder

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PARALLEL_COMMITS = 32
_SMALL_COMMIT_BYTES = 32 << 10
_BULK_BYTES = 16 << 20
_BYTES_AT_ONCE = 4 << 20
_SNAPSHOTS_PER_TABLE = 4
_COMMITS_APPLIED_AT_ONCE = 1000
# Replaying this many more commits from a loaded snapshot beats loading a newer checkpoint.
_COMMITS_WORTH_A_CHECKPOINT = 100


@dataclass(eq=False)
class LogGeneration:
    """Identifies one unbroken history of a table, and is part of the key of all that is cached.

    A table that is recreated or repaired gets a new one, so nothing stale can be found again.
    """

    loaded: list[int] = field(default_factory=list)
    """The versions whose files may be in the cache, least recently used first."""
    damaged: dict[Checkpoint, DamagedLog] = field(default_factory=dict)
    """The checkpoints that have proved unreadable, and why."""
    reading_large_commit: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    is_forgotten: bool = False


@dataclass(frozen=True)
class DeltaLog:
    """Reads versions from the files of one listing, and keeps what it read in the cache."""

    folder: Folder
    cache: TableCache
    generation: LogGeneration
    listing: LogListing
    latest: int

    async def commits(self, files: Sequence[FileInfo]) -> list[Commit]:
        """Reads some commits. If they are too much for memory, their file actions go to disk."""
        commits: list[Commit] = []
        is_bulk = sum(f.size for f in files if f.size <= LARGE_COMMIT_BYTES) > _BULK_BYTES
        for group in _groups(files):
            commits += await self._commits_at_once(group, is_bulk)
        return commits

    async def commit(self, file: FileInfo) -> Commit:
        return await self.cache.get((self.generation, file), lambda: self._load_commit(file))

    async def configuration(self, version: int) -> TableConfiguration:
        """Reads the protocol and metadata at a version. Never needs the list of files."""
        segment = self.listing.segment(version)
        key = (self.generation, "configuration", version)
        return await self.cache.get(key, lambda: self._load_configuration(segment, version))

    async def files(self, version: int) -> FileSet:
        """Gives the files that are live at a version."""
        segment = self.listing.segment(version)
        key = (self.generation, "files", version)
        files = await self.cache.get(key, lambda: self._load_files(segment, version))
        loaded = self.generation.loaded
        loaded[:] = [*(other for other in loaded if other != version), version]
        if len(loaded) > _SNAPSHOTS_PER_TABLE:
            self.cache.drop((self.generation, "files", loaded.pop(0)))
        return files

    def drop_cached(self) -> None:
        self.cache.drop_where(lambda key: isinstance(key, tuple) and key[0] is self.generation)

    def loaded_files(self, version: int) -> FileSet | None:
        """Gives a version's live files if they are in the cache, and reads nothing."""
        return self.cache.peek((self.generation, "files", version))

    async def _commits_at_once(self, files: Sequence[FileInfo], is_bulk: bool) -> list[Commit]:
        new = [file for file in files if (self.generation, file) not in self.cache]
        largest = LARGE_COMMIT_BYTES if is_bulk else _SMALL_COMMIT_BYTES
        small = [file for file in new if file.size <= largest]
        together: asyncio.Task[dict[str, Commit]] | None = None

        async def load(file: FileInfo) -> Commit:
            nonlocal together
            if file not in small or len(small) == 1:
                return await self._load_commit(file)
            together = together or threads.start_shared(self._load_together(small, is_bulk))
            return (await together).get(file.name) or await self._load_commit(file)

        keys = ((self.generation, file) for file in files)
        return await asyncio.gather(*(self.cache.get(key, partial(load, key[1])) for key in keys))

    async def _load_together(self, files: Sequence[FileInfo], is_bulk: bool) -> dict[str, Commit]:
        contents = await asyncio.gather(*map(self.folder.read, files))
        texts = {file.name: text for file, text in zip(files, contents, strict=True)}
        keep = self.cache.index.spilled if is_bulk else Draft().keep
        return await threads.compute(parse_together, texts, self.folder.location, keep)

    async def _load_commit(self, file: FileInfo) -> Commit:
        if file.size > LARGE_COMMIT_BYTES:
            async with self.generation.reading_large_commit:
                return await read_large_commit(self.folder, file, self.cache.index)
        text = await self.folder.read(file)
        return await threads.compute(parse_commit, file.name, text, self.folder.location)

    async def _load_configuration(self, segment: LogSegment, version: int) -> TableConfiguration:
        checkpoint, steps = segment
        known: TableConfiguration | None = None
        for index in reversed(range(len(steps))):
            if known := self.cache.peek((self.generation, "configuration", steps[index].version)):
                steps = steps[index + 1 :]
                break

        if checkpoint and checkpoint.version == version:
            return await self._from_checkpoint(
                checkpoint, self._checkpoint_configuration, DeltaLog._replay_configuration
            )
        protocol: Action | None = None
        metadata: Action | None = None
        for commit in await self.commits([step.file for step in steps]):
            protocol, metadata = commit.protocol or protocol, commit.metadata or metadata

        # Some writers create a table without a schema, and give it one with its first rows.
        if metadata and not metadata.get("schemaString") and version < self.latest:
            if await self._has_never_had_files(version):
                return await self.configuration(version + 1)
            # Or they leave it out for a while. Without new rows, the one before still holds.
            if version and not (await self.commit(steps[-1].file)).files.has_kind(Kind.ADD):
                return (await self.configuration(version - 1)).updated(protocol, None, version)

        if checkpoint and not known and not (protocol and metadata):
            known = await self.configuration(checkpoint.version)
        if known:
            return known.updated(protocol, metadata, version)
        return TableConfiguration(protocol, metadata, version)

    async def _has_never_had_files(self, version: int) -> bool:
        checkpoint, steps = self.listing.segment(version)
        commits = await self.commits([step.file for step in steps])
        return checkpoint is None and not any(len(commit.files) for commit in commits)

    async def _load_files(self, segment: LogSegment, version: int) -> FileSet:
        checkpoint, steps = segment
        if shortcut := self._shortcut(version, len(steps) + _COMMITS_WORTH_A_CHECKPOINT):
            base, steps = shortcut
        elif checkpoint is None:
            base = FileSet()
        elif steps:
            base = await self.files(checkpoint.version)
        else:
            await self.configuration(version)  # It may show the checkpoint to be damaged.
            base = await self._from_earlier_index(checkpoint) or await self._from_checkpoint(
                checkpoint, self._checkpoint_files, DeltaLog._replay_files
            )
        files = await self._advanced(base, steps)
        await threads.compute(prepare_key_search, files)
        return files

    async def _advanced(self, base: FileSet, steps: Sequence[CommitFile]) -> FileSet:
        for start in range(0, len(steps), _COMMITS_APPLIED_AT_ONCE):
            some = steps[start : start + _COMMITS_APPLIED_AT_ONCE]
            batches = [commit.files for commit in await self.commits([step.file for step in some])]
            base = await threads.compute(advance, base, batches, self.cache.index.spilled)
        return base

    async def _from_earlier_index(self, checkpoint: Checkpoint) -> FileSet | None:
        """Derives the files of a checkpoint that is not in the index from a recent one that is.

        A busy table has often made a new one while the server was being restarted. A commit between
        the two could be cut short unnoticed, so `_last_checkpoint` must confirm the count.
        """
        version, at = checkpoint.version, await self.configuration(checkpoint.version)
        recent = range(version, version - _COMMITS_WORTH_A_CHECKPOINT - 1, -1)
        candidates = filter(None, map(self.listing.checkpoints.get, recent))
        earlier = next((c for c in candidates if self.cache.index.has(self._sources(c, at))), None)
        if earlier and (steps := self.listing.steps(earlier.version, version)):
            with suppress(DamagedLog):
                files = await self._advanced(await self._checkpoint_files(earlier), steps)
                if await last_checkpoint(self.folder) == (version, len(files)):
                    return files
        return None

    def _sources(self, checkpoint: Checkpoint, at: TableConfiguration) -> IndexedFiles:
        return IndexedFiles(self.folder.location, checkpoint.parts, at.id + at.schema.text)

    async def _checkpoint_configuration(self, checkpoint: Checkpoint) -> TableConfiguration:
        actions = await checkpoints.read_configuration(self.folder, checkpoint)
        return TableConfiguration(*actions, checkpoint.version)

    async def _checkpoint_files(self, checkpoint: Checkpoint) -> FileSet:
        configuration = await self.configuration(checkpoint.version)
        index, sources = self.cache.index, self._sources(checkpoint, configuration)
        build = partial(checkpoints.read_entry, self.folder, checkpoint, configuration.schema)
        entry = await index.entry(sources, build)
        if not await checkpoints.has_same_sidecars(self.folder, entry):
            await index.discard(entry)
            entry = await index.entry(sources, build)
        return FileSet(map(MaskedBatch, entry.batches))

    async def _replay_configuration(self, version: int) -> TableConfiguration:
        return await self._load_configuration(self.listing.segment(version), version)

    async def _replay_files(self, version: int) -> FileSet:
        return await self._load_files(self.listing.segment(version), version)

    async def _from_checkpoint(
        self,
        checkpoint: Checkpoint,
        read: Callable[[Checkpoint], Awaitable[T]],
        replay: Callable[["DeltaLog", int], Awaitable[T]],
    ) -> T:
        """Reads a checkpoint, or if it is damaged replays the log before it."""
        damaged, version = self.generation.damaged, checkpoint.version
        if checkpoint not in damaged:
            try:
                return await read(checkpoint)
            except DamagedLog as damage:
                logger.warning("Passing over a checkpoint in %s: %s", self.folder.location, damage)
                damaged[checkpoint] = damage
        unusable = {part.name for each in damaged for part in each.parts}
        files = await list_log(self.folder, 0, version)
        listing = LogListing(0).including(file for file in files if file.name not in unusable)
        try:
            return await replay(replace(self, listing=listing), version)
        except (DamagedLog, VersionGone):
            raise damaged[checkpoint].with_traceback(None) from None

    def _shortcut(self, version: int, most_steps: int) -> tuple[FileSet, list[CommitFile]] | None:
        """Finds the nearest earlier version that is loaded already, and the steps from it."""
        for earlier in sorted((v for v in self.generation.loaded if v < version), reverse=True):
            files, steps = self.loaded_files(earlier), self.listing.steps(earlier, version)
            if files is not None and steps is not None and len(steps) <= most_steps:
                return files, steps
        return None


def _groups(files: Sequence[FileInfo]) -> Iterator[Sequence[FileInfo]]:
    """Yields runs of commits that are few and small enough to be read side by side."""
    start = size = 0
    for end, file in enumerate(files, 1):
        size += min(file.size, LARGE_COMMIT_BYTES)
        if end - start == _PARALLEL_COMMITS or size >= _BYTES_AT_ONCE or end == len(files):
            yield files[start:end]
            start, size = end, 0
