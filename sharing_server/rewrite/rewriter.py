"""Gets copies made: each once per process, a few at a time, whether or not anybody still waits."""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from weakref import WeakValueDictionary

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.errors import BrokenTable, NotReady
from sharing_server.rewrite.making import Sources, make_copy
from sharing_server.rewrite.store import CopyStore
from sharing_server.rewrite.tasks import Copy, CopyTask
from sharing_server.storage.location import Location
from sharing_server.turns import recipient_at_work

logger = logging.getLogger(__name__)

_LAYOUT = "v1"
_WORTH_A_SURVEY = 200
_QUEUED_TASKS = 16
"""Per job. Jobs queue for the few slots with this many each, and so take turns."""


@dataclass
class Job:
    """The making of all the copies that one request needs."""

    total: int
    copies: dict[str, Copy]
    started: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] = field(init=False)


class Rewriter:
    """Finds or makes copies, a few at a time."""

    def __init__(self, settings: Settings, tables: TableRegistry) -> None:
        assert settings.rewrite_location
        self.location = Location.parse(settings.rewrite_location)
        self._settings, self._tables = settings, tables
        self._slots: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self._jobs: dict[Hashable, Job] = {}
        self._under_way: dict[Hashable, asyncio.Task[Copy]] = {}

    async def copies(
        self, tasks: Sequence[CopyTask], sources: Sources, seconds: float | None
    ) -> dict[str, Copy]:
        asked_at, job = time.monotonic(), None
        try:
            async with asyncio.timeout(seconds):
                # What an older job found may have been pruned since, so it is looked over again.
                while job is None or job.started < asked_at:
                    job = await self.start(tasks, sources)
                    await asyncio.shield(job.task)
        except TimeoutError:
            raise NotReady(
                "Copies of this table's files are being made for you: "
                f"{100 * len(job.copies) // job.total if job else 0}% are ready. "
                "The work goes on; try again."
            ) from None
        return job.copies

    async def start(self, tasks: Sequence[CopyTask], sources: Sources) -> Job:
        store = await self.store(self.store_name(sources))
        await store.look()

        def sort() -> tuple[dict[str, Copy], dict[str, CopyTask], Hashable]:
            ready = {task.id: copy for task in tasks if (copy := store.recall(task.id))}
            missing = {task.id: task for task in tasks if task.id not in ready}
            return ready, missing, (store.folder.location, frozenset({*ready, *missing}))

        ready, missing, key = await asyncio.to_thread(sort)
        if key not in self._jobs:
            job = self._jobs[key] = Job(len(ready) + len(missing), ready)
            job.task = asyncio.create_task(self._work(job, list(missing.values()), sources, store))
            job.task.add_done_callback(lambda task: self._finish(key, task))
        return self._jobs[key]

    def store_name(self, sources: Sources) -> str:
        """The folder of a table's copies. It follows from the location, as clones share an id."""
        own = self.location.resolved()
        for place in (folder.location.resolved() for folder in sources):
            if place.contains(own) or own.contains(place):
                raise BrokenTable(
                    "Copies of this table would be written among its own files. "
                    "The provider must move rewriteLocation."
                )
        return sha256(ascii(str(sources[0].location)).encode()).hexdigest()[:32]

    async def store_names(self) -> list[str]:
        return await self._tables.stores.folder(self.location / _LAYOUT).subfolders()

    async def store(self, name: str) -> CopyStore:
        async def load() -> CopyStore:
            folder = self._tables.stores.folder(self.location / _LAYOUT / name)
            return CopyStore(folder, self._settings.pre_signed_url_timeout_seconds)

        return await self._tables.cache.get((self, name), load)

    async def _work(
        self, job: Job, tasks: Sequence[CopyTask], sources: Sources, store: CopyStore
    ) -> None:
        if len(tasks) >= _WORTH_A_SURVEY:
            await store.survey([task.id for task in tasks])
        waiting = iter(tasks)

        async def take_tasks() -> None:
            for task in waiting:
                job.copies[task.id] = await self._copy(task, sources, store)

        workers = [asyncio.create_task(take_tasks()) for _ in tasks[:_QUEUED_TASKS]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()

    async def _copy(self, task: CopyTask, sources: Sources, store: CopyStore) -> Copy:
        async def find_or_make() -> Copy:
            if copy := store.recall(task.id) or await store.find(task.id):
                return copy
            # Recipients take turns at a store's slots, and a store that hangs fills only its own.
            own = sources[0].location
            bucket = Location(own.scheme, own.bucket, "")
            async with self._slots_of((recipient_at_work.get(), bucket)), self._slots_of(bucket):
                # Another replica may have made it while this one queued.
                found = await store.find(task.id)
                return found or await make_copy(task, sources, store, self._settings.state_dir)

        def finish(making: asyncio.Task[Copy]) -> None:
            del self._under_way[key]
            if not making.cancelled():
                making.exception()  # Its job may have ended on another task's failure.

        key = (store.folder.location, task.id)
        if key not in self._under_way:
            self._under_way[key] = asyncio.create_task(find_or_make())
            self._under_way[key].add_done_callback(finish)
        return await asyncio.shield(self._under_way[key])

    def _slots_of(self, key: Hashable) -> asyncio.Semaphore:
        return self._slots.setdefault(key, asyncio.Semaphore(self._settings.rewrite_concurrency))

    def _finish(self, key: Hashable, task: asyncio.Task[None]) -> None:
        del self._jobs[key]
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Could not make a copy: %s", error)
