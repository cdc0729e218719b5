"""Plans the copies of many files a few thousand at a time, so that memory does not grow with them.

Each run's result goes to disk and into the cache. A request that gives up leaves the work going, a
retry finds it further along, and the next version of the table needs only the runs that changed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from weakref import WeakValueDictionary

import pyarrow.compute as pc

from sharing_server import memory, threads
from sharing_server.cache import Weighed
from sharing_server.concurrency import shielded
from sharing_server.delta.actions.batch_parts import spilled_together
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.actions.keys import foreign_prefix
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.memory import MemoryShare
from sharing_server.rewrite.rewriter import CopiesNotReady
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.turns import recipient_at_work

FILES_PER_RUN = 4096

_BYTES_PER_FILE = 4096
_RUNS_PER_RECIPIENT = 2
_LIVE_SECONDS = 24 * 3600

_walks: dict[Hashable, "_Walk"] = {}
_places: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()


def memory_to_plan(files: int) -> AbstractAsyncContextManager[MemoryShare]:
    """Holds the share of memory that it takes to plan the copies of so many files at once."""
    return memory.BUDGET.holding(_BYTES_PER_FILE * files)


@dataclass(frozen=True)
class Span:
    """Some consecutive rows of a batch, of which a mask may leave out any. It is a cache key."""

    batch: FileBatch
    rows: range
    mask_digest: bytes
    part: MaskedBatch = field(compare=False)

    def __len__(self) -> int:
        mask = self.part.mask
        return len(self.rows) if mask is None else mask[self._slice].true_count

    def copied(self) -> FileBatch:
        """Gives the rows in memory, as a wait for copies is long, and the index could be harmed."""
        rows, mask = self.batch.rows[self._slice], self.part.mask
        return FileBatch.concat([rows if mask is None else rows.filter(mask[self._slice])])

    @property
    def _slice(self) -> slice:
        return slice(self.rows.start, self.rows.stop)


def spans_of(files: FileSet) -> Iterator[Span]:
    """Cuts files into spans for one run each. A changed mask leaves the other spans equal."""
    for part in files:
        step = len(part.batch) if len(part) <= FILES_PER_RUN else FILES_PER_RUN
        for start in range(0, len(part.batch), step):
            rows, digest = range(start, min(start + step, len(part.batch))), b""
            if part.mask is not None and (mask := part.mask[start : rows.stop]).false_count:
                digest = sha256(pc.cast(mask, "uint8").buffers()[1][: len(rows)]).digest()
            if len(span := Span(part.batch, rows, digest, part)):
                yield span


@dataclass(frozen=True)
class Run:
    """The planning of some thousand files."""

    key: Hashable
    """All that the result depends on, but for the table's log and what the copies' folder holds."""
    plan: Callable[[MemoryShare], Awaitable[list[FileBatch]]]
    """A function that gives batches with the same columns. It is given its share of memory."""
    is_worth_keeping: bool = True
    """Whether the result goes into the cache. It must not if its key holds rows in memory."""


@dataclass(frozen=True)
class _Planned:
    batches: list[FileBatch]
    copied_bytes: int
    epoch: object
    at: float = field(default_factory=time.monotonic)

    def memory_parts(self) -> Sequence[Weighed]:
        return [part for batch in self.batches for part in batch.memory_parts()]


@dataclass
class _Walk:
    """The work on all the runs that one request needs."""

    done: list[list[FileBatch]] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] = field(init=False)


@dataclass(frozen=True)
class Runs:
    """Carries out runs on one table."""

    table: GrantedTable
    latest: LatestSnapshot
    are_live: bool
    """Whether the files are of the current version. Others may be vacuumed at any time."""

    async def results(self, runs: Sequence[Run]) -> list[list[FileBatch]]:
        """Gives each run's batches. Raises CopiesNotReady once the request has waited enough."""
        key = (self.latest.generation, self.table.rewriter, *(run.key for run in runs))
        asked_at, walk = time.monotonic(), None
        try:
            async with asyncio.timeout(self.table.deadline.for_copies):
                # What an older walk found may have been pruned since, so it is looked over again.
                while walk is None or walk.started < asked_at:
                    walk = _walks.get(key) or self._start(key, runs)
                    await shielded(walk.task)
        except TimeoutError:
            raise CopiesNotReady(len(walk.done) / len(runs) if walk else 0) from None
        return walk.done

    def _start(self, key: Hashable, runs: Sequence[Run]) -> _Walk:
        walk = _walks[key] = _Walk()
        walk.task = threads.start_shared(self._walk(key, walk, runs))
        return walk

    async def _walk(self, key: Hashable, walk: _Walk, runs: Sequence[Run]) -> None:
        rewriter, cache = self.table.rewriter, self.table.tables.cache
        lifetime = self.table.settings.pre_signed_url_timeout_seconds
        made_since = time.monotonic() - (_LIVE_SECONDS if self.are_live else lifetime)
        try:
            store = await rewriter.store(rewriter.store_name(self.table.folders(self.latest)))
            await store.look()
            copied_bytes = 0
            for run in runs:
                own = (self.latest.generation, rewriter, self.are_live, run.key)
                known = cache.peek(own)
                if known and (known.epoch is not store.epoch or known.at < made_since):
                    cache.drop(own)
                plan = partial(self._planned, run, store.epoch)
                planned = await (cache.get(own, plan) if run.is_worth_keeping else plan())
                walk.done.append(planned.batches)
                copied_bytes += planned.copied_bytes
                rewriter.require_room(copied_bytes)
        finally:
            del _walks[key]

    async def _planned(self, run: Run, epoch: object) -> _Planned:
        recipient = asyncio.get_running_loop(), recipient_at_work.get()
        places = _places.setdefault(recipient, asyncio.Semaphore(_RUNS_PER_RECIPIENT))
        async with places, memory_to_plan(FILES_PER_RUN) as share:
            batches = await run.plan(share)
            size = await threads.compute(self._copied_bytes, batches)
            kept = await threads.compute(spilled_together, batches, self.latest.spilled)
        return _Planned(kept, size, epoch)

    def _copied_bytes(self, batches: Sequence[FileBatch]) -> int:
        prefixes = [*map(foreign_prefix, self.table.rewriter.places)]
        sizes = (b["size"].filter(pc.starts_with(b["key"], p)) for b in batches for p in prefixes)
        return sum(pc.sum(each, min_count=0).as_py() for each in sizes)
