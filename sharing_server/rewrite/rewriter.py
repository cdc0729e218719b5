"""Gets copies made: each once per process, a few at a time, whether or not anybody still waits."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import compress
from pathlib import Path
from weakref import WeakValueDictionary

from sharing_server import threads
from sharing_server.catalogs.registry import OpenDerived, TableRegistry
from sharing_server.concurrency import in_parallel, note_outcome
from sharing_server.config.settings import Settings
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.errors import BrokenTable, NotReady
from sharing_server.rewrite.making import make_copies
from sharing_server.rewrite.net_changes import Netting
from sharing_server.rewrite.room import Room
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.store import CopyStore
from sharing_server.rewrite.tasks import Copy, CopyTask, by_source
from sharing_server.rows.table_files import TableFolders
from sharing_server.storage.location import Location
from sharing_server.turns import recipient_at_work

logger = logging.getLogger(__name__)

_LAYOUT = "v1"
_WORTH_A_SURVEY = 200
_PARALLEL = 32
_QUEUED_FILES = 16
"""The most files that one job queues for the few slots, so that jobs take turns."""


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


class Rewriter:
    """Finds or makes copies, a few at a time."""

    def __init__(self, settings: Settings, tables: TableRegistry) -> None:
        self.location = Location.parse(settings.copies_location)
        is_own = settings.rewrite_location is None
        self._room = Room(Path(settings.copies_location), settings.copy_bytes) if is_own else None
        self._settings, self._tables = settings, tables
        self._slots: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self._jobs: dict[Hashable, CopyJob] = {}
        self._nettings: dict[Hashable, asyncio.Task[list[Copy]]] = {}
        self._under_way: dict[Hashable, asyncio.Task[dict[str, Copy]]] = {}

    async def copies(
        self, tasks: Sequence[CopyTask], sources: TableFolders, seconds: float | None
    ) -> dict[str, Copy]:
        """Finds or makes the tasks' copies, and gives them by id.

        After `seconds` it raises NotReady, and the work goes on.
        """
        asked_at, job = time.monotonic(), None
        try:
            async with asyncio.timeout(seconds):
                # What an older job found may have been pruned since, so it is looked over again.
                while job is None or job.started < asked_at:
                    job = await self.start(tasks, sources)
                    await asyncio.shield(job.task)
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
        netting = Netting(files, spec, store, self._settings.state_dir)
        key = (store.folder.location, netting.id)
        if key not in self._nettings:
            task = self._nettings[key] = threads.start_shared(netting.copies())
            task.add_done_callback(lambda _: self._nettings.pop(key))
            task.add_done_callback(note_outcome)
        return netting.with_copies(await asyncio.shield(self._nettings[key]))

    async def start(self, tasks: Sequence[CopyTask], sources: TableFolders) -> CopyJob:
        """Starts a job that finds or makes the tasks' copies, or gives the one under way."""
        store = await self.store(self.store_name(sources))
        await store.look()

        def sort() -> tuple[dict[str, Copy], dict[str, CopyTask], Hashable]:
            ready = {task.id: copy for task in tasks if (copy := store.recall(task.id))}
            missing = {task.id: task for task in tasks if task.id not in ready}
            return ready, missing, (store.folder.location, frozenset({*ready, *missing}))

        ready, missing, key = await threads.compute(sort)
        if key not in self._jobs:
            job = self._jobs[key] = CopyJob(len(ready) + len(missing), ready)
            job.task = threads.start_shared(self._work(job, list(missing.values()), sources, store))
            job.task.add_done_callback(lambda task: self._finish(key, task))
        return self._jobs[key]

    async def missing(self, tasks: Sequence[CopyTask], sources: TableFolders) -> list[CopyTask]:
        """Gives the tasks whose copies have not been made."""
        store = await self.store(self.store_name(sources))
        await store.look()
        unseen = await threads.compute(lambda: [t for t in tasks if not store.recall(t.id)])
        if len(unseen) >= _WORTH_A_SURVEY:
            await store.survey([task.id for task in unseen])

        async def is_missing(task: CopyTask) -> bool:
            return not (store.recall(task.id) or await store.find(task.id))

        return [*compress(unseen, await in_parallel(is_missing, unseen, _PARALLEL))]

    @property
    def open_derived(self) -> OpenDerived | None:
        """The function by which another process can find the files of a derived table."""
        return self._tables.open_derived

    def require_room(self, size: int) -> None:
        """Refuses copies that are needed together, if the folder could not hold so many bytes."""
        if self._room:
            self._room.require_possible(size)

    def store_name(self, sources: TableFolders) -> str:
        """Names the folder of a table's copies.

        The name follows from the location, as clones share an id.
        """
        own = self.location.resolved()
        derived = Location.parse(self._settings.derived_location).resolved()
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
            lifetime = self._settings.pre_signed_url_timeout_seconds
            return CopyStore(folder, lifetime, self._take_room if self._room else None)

        return await self._tables.cache.get((self, name), load)

    @asynccontextmanager
    async def _take_room(self, size: int) -> AsyncIterator[None]:
        """Reserves room for a copy while it is written.

        No copy that a request is waiting for gives way, so one that cannot fit is refused.
        """
        assert self._room
        jobs = [*self._jobs.values()]

        def names_in_use() -> set[str]:
            copies = [copy for job in jobs for copy in [*job.copies.values()]]
            return {copy.key.rpartition("/")[2] for copy in copies if copy.key}

        await threads.blocking(self._room.take, size, names_in_use)
        try:
            yield
        finally:
            await threads.blocking(self._room.written, size)

    async def _work(
        self, job: CopyJob, tasks: Sequence[CopyTask], sources: TableFolders, store: CopyStore
    ) -> None:
        if len(tasks) >= _WORTH_A_SURVEY:
            await store.survey([task.id for task in tasks])

        async def copy(group: Sequence[CopyTask]) -> None:
            job.copies.update(await self._copies_of_a_file(group, sources, store))

        await in_parallel(copy, await threads.compute(by_source, tasks), _QUEUED_FILES)

    async def _copies_of_a_file(
        self, tasks: Sequence[CopyTask], sources: TableFolders, store: CopyStore
    ) -> dict[str, Copy]:
        def finish(making: asyncio.Task[dict[str, Copy]]) -> None:
            for task in new:
                del self._under_way[place, task.id]
            note_outcome(making)  # Its job may have ended on another task's failure.

        place, copies = store.folder.location, dict[str, Copy]()
        if new := [task for task in tasks if (place, task.id) not in self._under_way]:
            making = threads.start_shared(self._find_or_make(new, sources, store))
            making.add_done_callback(finish)
            self._under_way |= {(place, task.id): making for task in new}
        for making in {self._under_way[place, task.id] for task in tasks}:
            copies |= await asyncio.shield(making)
        return {task.id: copies[task.id] for task in tasks}

    async def _find_or_make(
        self, tasks: Sequence[CopyTask], sources: TableFolders, store: CopyStore
    ) -> dict[str, Copy]:
        copies: dict[str, Copy] = {}

        async def find(task: CopyTask) -> None:
            if copy := store.recall(task.id) or await store.find(task.id):
                copies[task.id] = copy

        async def not_found() -> list[CopyTask]:
            await in_parallel(find, [task for task in tasks if task.id not in copies], _PARALLEL)
            return [task for task in tasks if task.id not in copies]

        if await not_found():
            # Recipients take turns at a store's slots, and a store that hangs fills only its own.
            own = sources[0].location
            bucket = Location(own.scheme, own.bucket, "")
            async with self._slots_of((recipient_at_work.get(), bucket)), self._slots_of(bucket):
                # Another replica may have made them while this one queued.
                missing = await not_found()
                copies |= await make_copies(missing, sources, store, self._settings.state_dir)
        return copies

    def _slots_of(self, key: Hashable) -> asyncio.Semaphore:
        return self._slots.setdefault(key, asyncio.Semaphore(self._settings.rewrite_concurrency))

    def _finish(self, key: Hashable, task: asyncio.Task[None]) -> None:
        del self._jobs[key]
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Could not make a copy: %s", error)
