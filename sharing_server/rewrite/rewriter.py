"""Gets copies made: each once per process, a few at a time, whether or not anybody still waits."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import compress
from pathlib import Path
from weakref import WeakValueDictionary

from sharing_server import threads
from sharing_server.catalogs.registry import OpenDerived, TableRegistry
from sharing_server.concurrency import in_parallel, note_outcome, shielded
from sharing_server.config.settings import Settings
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.errors import BrokenTable, NotReady
from sharing_server.rewrite.making import make_copies
from sharing_server.rewrite.net_changes import Netting
from sharing_server.rewrite.pack_spec import PackMember, PackSpec
from sharing_server.rewrite.packs import Packs
from sharing_server.rewrite.room import Room
from sharing_server.rewrite.slice_folder import SliceFolder
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.store import CopyStore, id_in
from sharing_server.rewrite.tasks import NO_ROWS, Copy, CopyTask, by_source
from sharing_server.rows.table_files import TableFolders
from sharing_server.storage.location import Location
from sharing_server.turns import recipient_at_work

logger = logging.getLogger(__name__)

_LAYOUT = "v1"
_PARALLEL = 32
_QUEUED_FILES = 16
"""The most files that one job queues for the few slots, so that jobs take turns."""

PackMembers = Callable[[PackSpec], Awaitable[Sequence[PackMember] | None]]
"""A function for the members of a new pack, if it is by member. None if it is not to be made."""


class CopiesNotReady(NotReady):
    """A request has waited for its copies as long as it may."""

    def __init__(self, share_done: float) -> None:
        super().__init__(
            f"Copies of this table's files are being made for you: {int(100 * share_done)}% are "
            "ready. The work goes on; try again."
        )


@dataclass
class CopyJob:
    """The making of all the copies that one request needs."""

    total: int
    copies: dict[str, Copy]
    started: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] = field(init=False)


@dataclass(frozen=True)
class _Work:
    """Where one table's copies are made from, and where they go."""

    sources: TableFolders
    packs: Packs
    members: PackMembers

    @property
    def store(self) -> CopyStore:
        return self.packs.store


class Rewriter:
    """Finds or makes copies, a few at a time."""

    def __init__(self, settings: Settings, tables: TableRegistry) -> None:
        self.location = Location.parse(settings.copies_location)
        is_own = settings.rewrite_location is None
        self._room = Room(Path(settings.copies_location), settings.copy_bytes) if is_own else None
        self.settings, self._tables = settings, tables
        self._slots: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self.slices = SliceFolder(self.packs)
        self.places = self.location, self.slices.location
        """The places that the keys of copies lie in."""
        self._packings: dict[Hashable, asyncio.Task[None]] = {}
        self._jobs: dict[Hashable, CopyJob] = {}
        self._nettings: dict[Hashable, asyncio.Task[list[Copy]]] = {}
        self._under_way: dict[Hashable, asyncio.Task[dict[str, Copy]]] = {}

    async def copies(
        self,
        tasks: Sequence[CopyTask],
        sources: TableFolders,
        seconds: float | None,
        members: PackMembers,
    ) -> dict[str, Copy]:
        """Finds or makes the tasks' copies, and gives them by id.

        After `seconds` it raises NotReady, and the work goes on.
        """
        asked_at, job = time.monotonic(), None
        try:
            async with asyncio.timeout(seconds):
                # What an older job found may have been pruned since, so it is looked over again.
                while job is None or job.started < asked_at:
                    job = await self.start(tasks, sources, members)
                    await shielded(job.task)
        except TimeoutError:
            raise CopiesNotReady(len(job.copies) / job.total if job else 0) from None
        return job.copies

    async def net_changes(
        self, files: FileBatch, spec: CopySpec, sources: TableFolders
    ) -> FileBatch:
        """Gives one commit's copies, without the updates that change nothing which they show."""
        if not files.is_kind(Kind.CDC).true_count:
            return files
        store = await self.store(self.store_name(sources))
        netting = Netting(files, spec, store, self.slices, self.settings.state_dir)
        key = (store.folder.location, netting.id)
        if key not in self._nettings:
            task = self._nettings[key] = threads.start_shared(netting.copies())
            task.add_done_callback(lambda _: self._nettings.pop(key))
        return netting.with_copies(await shielded(self._nettings[key]))

    async def start(
        self, tasks: Sequence[CopyTask], sources: TableFolders, members: PackMembers
    ) -> CopyJob:
        """Starts a job that finds or makes the tasks' copies, or gives the one under way."""
        work = _Work(sources, await self.packs(self.store_name(sources)), members)
        await work.store.look()

        def sort() -> tuple[dict[str, Copy], dict[str, CopyTask], Hashable]:
            ready = {task.id: copy for task in tasks if (copy := _recalled(task, work.packs))}
            missing = {task.id: task for task in tasks if task.id not in ready}
            return ready, missing, (work.store.folder.location, frozenset({*ready, *missing}))

        ready, missing, key = await threads.compute_over(len(tasks), sort)
        if key not in self._jobs:
            job = self._jobs[key] = CopyJob(len(ready) + len(missing), ready)
            job.task = threads.start_shared(self._work(key, list(missing.values()), work))
            job.task.add_done_callback(_log_failure)
        return self._jobs[key]

    async def missing(self, tasks: Sequence[CopyTask], sources: TableFolders) -> list[CopyTask]:
        """Gives the tasks whose copies have not been made."""
        packs = await self.packs(self.store_name(sources))
        await packs.store.look()
        unseen = await threads.compute(lambda: [t for t in tasks if not _recalled(t, packs)])
        await packs.survey(unseen)

        async def is_missing(task: CopyTask) -> bool:
            return not await _found(task, packs)

        return [*compress(unseen, await in_parallel(is_missing, unseen, _PARALLEL))]

    @property
    def open_derived(self) -> OpenDerived | None:
        """The function by which another process can find the files of a derived table."""
        return self._tables.open_derived

    async def repack(
        self, task: CopyTask, sources: TableFolders, members: Sequence[PackMember]
    ) -> None:
        """Puts a pack for other members in the place of a task's. No slice's bytes change."""
        packs = await self.packs(self.store_name(sources))
        async with self._slot_for(packs.store.folder.location, sources):
            await packs.make(task, members, sources, self.settings.state_dir, replaces=True)

    def require_room(self, size: int) -> None:
        """Refuses copies that are needed together, if the folder could not hold so many bytes."""
        if self._room:
            self._room.require_possible(size)

    def store_name(self, sources: TableFolders) -> str:
        """Names the folder of a table's copies.

        The name follows from the location, as clones share an id.
        """
        own = self.location.resolved()
        derived = Location.parse(self.settings.derived_location).resolved()
        places = (folder.location.resolved() for folder in sources)
        for place in (place for place in places if not derived.contains(place)):
            # Writers and vacuums pass by a hidden folder, as stateDir is unless it is set.
            is_hidden = self._room is not None and "/." in f"/{own.path.removeprefix(place.prefix)}"
            if (place.contains(own) and not is_hidden) or own.contains(place):
                raise BrokenTable(
                    "Copies of this table would be written among its own files. "
                    "The provider must move rewriteLocation, or set one."
                )
        return sha256(ascii(str(sources[0].location)).encode()).hexdigest()[:32]

    async def store_names(self) -> list[str]:
        return await self._tables.stores.folder(self.location / _LAYOUT).subfolders()

    async def store(self, name: str) -> CopyStore:
        async def load() -> CopyStore:
            folder = self._tables.stores.folder(self.location / _LAYOUT / name)
            lifetime = self.settings.pre_signed_url_timeout_seconds
            return CopyStore(folder, lifetime, self._take_room if self._room else None)

        return await self._tables.cache.get((self, name), load)

    async def packs(self, name: str) -> Packs:
        return Packs(await self.store(name), self._tables.rendered)

    @asynccontextmanager
    async def _take_room(self, size: int) -> AsyncIterator[None]:
        """Reserves room for a copy while it is written.

        No copy that a request is waiting for gives way, so one that cannot fit is refused.
        """
        assert self._room
        jobs = [*self._jobs.values()]

        def ids_in_use() -> set[str]:
            copies = [copy for job in jobs for copy in [*job.copies.values()]]
            return {id_in(copy.key.rpartition("/")[2]) for copy in copies if copy.key}

        await threads.blocking(self._room.take, size, ids_in_use)
        try:
            yield
        finally:
            await threads.blocking(self._room.written, size)

    async def _work(self, key: Hashable, tasks: Sequence[CopyTask], work: _Work) -> None:
        async def copy(group: Sequence[CopyTask]) -> None:
            job.copies.update(await self._copies_of_a_file(group, work))

        job = self._jobs[key]
        try:
            await work.packs.survey(tasks)
            groups = await threads.compute_over(len(tasks), by_source, tasks)
            await in_parallel(copy, groups, _QUEUED_FILES)
        finally:
            # Not in a callback: until that ran, `copies` would get this job again without a pause.
            del self._jobs[key]

    async def _copies_of_a_file(self, tasks: Sequence[CopyTask], work: _Work) -> dict[str, Copy]:
        def finish(making: asyncio.Task[dict[str, Copy]]) -> None:
            for task in new:
                del self._under_way[place, task.id]
            note_outcome(making)  # Its job may have ended on another task's failure.

        place, copies = work.store.folder.location, dict[str, Copy]()
        if new := [task for task in tasks if (place, task.id) not in self._under_way]:
            making = threads.start_shared(self._find_or_make(new, work))
            making.add_done_callback(finish)
            self._under_way |= {(place, task.id): making for task in new}
        for making in {self._under_way[place, task.id] for task in tasks}:
            copies |= await shielded(making)
        return {task.id: copies[task.id] for task in tasks}

    async def _find_or_make(self, tasks: Sequence[CopyTask], work: _Work) -> dict[str, Copy]:
        """Finds each copy. Failing that it makes its pack, and failing that a file of its own."""
        copies: dict[str, Copy] = {}

        async def find(task: CopyTask) -> None:
            if copy := await _found(task, work.packs):
                copies[task.id] = copy

        async def not_found() -> list[CopyTask]:
            await in_parallel(find, [task for task in tasks if task.id not in copies], _PARALLEL)
            return [task for task in tasks if task.id not in copies]

        missing = await not_found()
        if packed := {task.pack_id: task for task in missing if task.pack_id}:
            for task in packed.values():
                await shielded(self._packing(task, work))
            copies |= {task.id: NO_ROWS for task in missing if task.is_for_the_pack_alone}
            missing = await not_found()
        if missing:
            async with self._slot_for(recipient_at_work.get(), work.sources):
                missing = await not_found()  # Another replica may have made them meanwhile.
                scratch = self.settings.state_dir
                copies |= await make_copies(missing, work.sources, work.store, scratch)
        return copies

    def _packing(self, task: CopyTask, work: _Work) -> asyncio.Task[None]:
        """Starts to make a task's pack unless it exists, or gives that work if it is under way."""

        async def pack() -> None:
            assert task.pack_id and task.spec.pack
            if await work.store.find(task.pack_id):
                return
            if (members := await work.members(task.spec.pack)) is not None:
                # It is for all of the table's recipients, so it waits behind none's own copies.
                async with self._slot_for(place, work.sources):
                    if not await work.store.find(task.pack_id):
                        await work.packs.make(task, members, work.sources, self.settings.state_dir)

        place = work.store.folder.location
        if (key := (place, task.pack_id)) not in self._packings:
            packing = self._packings[key] = threads.start_shared(pack())
            packing.add_done_callback(lambda _: self._packings.pop(key))
            packing.add_done_callback(note_outcome)
        return self._packings[key]

    @asynccontextmanager
    async def _slot_for(self, owner: Hashable, sources: TableFolders) -> AsyncIterator[None]:
        """Holds a slot of a store. Owners take turns, and a store that hangs fills only its own."""
        own = sources[0].location
        bucket = Location(own.scheme, own.bucket, "")
        async with self._slots_of((owner, bucket)), self._slots_of(bucket):
            yield

    def _slots_of(self, key: Hashable) -> asyncio.Semaphore:
        return self._slots.setdefault(key, asyncio.Semaphore(self.settings.rewrite_concurrency))


def _log_failure(job: asyncio.Task[None]) -> None:
    if not job.cancelled() and (error := job.exception()):
        logger.warning("Could not make a copy: %s", error)


def _recalled(task: CopyTask, packs: Packs) -> Copy | None:
    return packs.store.recall(task.id) or packs.recall(task)


async def _found(task: CopyTask, packs: Packs) -> Copy | None:
    return packs.store.recall(task.id) or await packs.find(task) or await packs.store.find(task.id)
