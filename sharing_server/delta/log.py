"""A table's log as it stood at one moment, and any version read from it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from sharing_server.delta import checkpoint as checkpoints
from sharing_server.delta.cache import Cache
from sharing_server.delta.commit import Commit, parse_commit
from sharing_server.delta.definition import Action, Definition
from sharing_server.delta.listing import Checkpoint, Listing, Step, list_log
from sharing_server.delta.replay import advance
from sharing_server.delta.selection import Part, Selection
from sharing_server.errors import DamagedLog, VersionGone
from sharing_server.storage.folder import FileInfo, Folder

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PARALLEL_COMMITS = 32
_SNAPSHOTS_PER_TABLE = 4
# Replaying this many more commits from a loaded snapshot beats loading a newer checkpoint.
_COMMITS_WORTH_A_CHECKPOINT = 100


@dataclass(eq=False)
class Lineage:
    """One unbroken history. A recreated table gets a new one, which orphans all that is cached."""

    loaded: list[int] = field(default_factory=list)
    """The versions whose files may be in the cache, least recently used first."""
    damaged: dict[Checkpoint, DamagedLog] = field(default_factory=dict)
    """The checkpoints that have proved unreadable, and why."""
    is_forgotten: bool = False


@dataclass(frozen=True)
class Log:
    folder: Folder
    cache: Cache
    lineage: Lineage
    listing: Listing
    latest: int

    async def commits(self, files: Sequence[FileInfo]) -> list[Commit]:
        commits: list[Commit] = []
        for start in range(0, len(files), _PARALLEL_COMMITS):
            group = files[start : start + _PARALLEL_COMMITS]
            commits += await asyncio.gather(*map(self.commit, group))
        return commits

    async def commit(self, file: FileInfo) -> Commit:
        async def load() -> Commit:
            text = await self.folder.read(file)
            return await asyncio.to_thread(parse_commit, file.name, text, self.folder.location)

        return await self.cache.get((self.lineage, file), load)

    async def definition(self, version: int) -> Definition:
        """The protocol and metadata at a version. Never needs the list of files."""
        checkpoint, steps = self.listing.segment(version)
        key = (self.lineage, "definition", version)
        return await self.cache.get(key, lambda: self._load_definition(checkpoint, steps, version))

    async def files(self, version: int) -> Selection:
        """The files that are live at a version."""
        checkpoint, steps = self.listing.segment(version)
        key = (self.lineage, "files", version)
        files = await self.cache.get(key, lambda: self._load_files(checkpoint, steps, version))
        loaded = self.lineage.loaded
        loaded[:] = [*(other for other in loaded if other != version), version]
        if len(loaded) > _SNAPSHOTS_PER_TABLE:
            self.cache.drop((self.lineage, "files", loaded.pop(0)))
        return files

    def loaded_files(self, version: int) -> Selection | None:
        return self.cache.peek((self.lineage, "files", version))

    async def _load_definition(
        self, checkpoint: Checkpoint | None, steps: list[Step], version: int
    ) -> Definition:
        known: Definition | None = None
        for index in reversed(range(len(steps))):
            if known := self.cache.peek((self.lineage, "definition", steps[index].version)):
                steps = steps[index + 1 :]
                break

        if checkpoint and checkpoint.version == version:
            return await self._from_checkpoint(
                checkpoint, self._checkpoint_definition, Log._replay_definition
            )
        protocol: Action | None = None
        metadata: Action | None = None
        for commit in await self.commits([step.file for step in steps]):
            protocol, metadata = commit.protocol or protocol, commit.metadata or metadata

        if checkpoint and not known and not (protocol and metadata):
            known = await self.definition(checkpoint.version)
        if known:
            return known.updated(protocol, metadata, version)
        return Definition(protocol, metadata, version)

    async def _load_files(
        self, checkpoint: Checkpoint | None, steps: list[Step], version: int
    ) -> Selection:
        if shortcut := self._shortcut(version, len(steps) + _COMMITS_WORTH_A_CHECKPOINT):
            base, steps = shortcut
        elif checkpoint is None:
            base = Selection()
        elif steps:
            base = await self.files(checkpoint.version)
        else:
            await self.definition(version)  # It may show the checkpoint to be damaged.
            return await self._from_checkpoint(
                checkpoint, self._checkpoint_files, Log._replay_files
            )
        commits = await self.commits([step.file for step in steps])
        return await asyncio.to_thread(advance, base, [commit.files for commit in commits])

    async def _checkpoint_definition(self, checkpoint: Checkpoint) -> Definition:
        actions = await checkpoints.read_definition(self.folder, checkpoint)
        return Definition(*actions, checkpoint.version)

    async def _checkpoint_files(self, checkpoint: Checkpoint) -> Selection:
        schema = (await self.definition(checkpoint.version)).schema
        return Selection(map(Part, await checkpoints.read_files(self.folder, checkpoint, schema)))

    async def _replay_definition(self, version: int) -> Definition:
        return await self._load_definition(*self.listing.segment(version), version)

    async def _replay_files(self, version: int) -> Selection:
        return await self._load_files(*self.listing.segment(version), version)

    async def _from_checkpoint(
        self,
        checkpoint: Checkpoint,
        read: Callable[[Checkpoint], Awaitable[T]],
        replay: Callable[["Log", int], Awaitable[T]],
    ) -> T:
        """A checkpoint only sums up the log before it, which can stand in if it is damaged."""
        damaged, version = self.lineage.damaged, checkpoint.version
        if checkpoint not in damaged:
            try:
                return await read(checkpoint)
            except DamagedLog as damage:
                logger.warning("Passing over a checkpoint in %s: %s", self.folder.location, damage)
                damaged[checkpoint] = damage
        unusable = {part.name for each in damaged for part in each.parts}
        files = await list_log(self.folder, 0, version)
        listing = Listing(0).including(file for file in files if file.name not in unusable)
        try:
            listing.segment(version)
        except (DamagedLog, VersionGone):
            raise damaged[checkpoint].with_traceback(None) from None
        return await replay(replace(self, listing=listing), version)

    def _shortcut(self, version: int, most_steps: int) -> tuple[Selection, list[Step]] | None:
        """The nearest earlier version that is loaded already, and the steps from it."""
        for earlier in sorted((v for v in self.lineage.loaded if v < version), reverse=True):
            files, steps = self.loaded_files(earlier), self.listing.steps(earlier, version)
            if files is not None and steps is not None and len(steps) <= most_steps:
                return files, steps
        return None
