"""Makes the copies of one file: fetches it and its vectors, writes the copies, and publishes them.

A filtered copy is published under the id of its content, and its task's manifest points there. So
all filters that keep the same rows of a file share one copy.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from pyroaring import BitMap64

from sharing_server import memory, threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.rewrite.copying import (
    Output,
    can_stay,
    choose_rows,
    could_stay,
    described,
    reading_of,
    write_copies,
    write_copy,
)
from sharing_server.rewrite.store import CopyStore
from sharing_server.rewrite.tasks import NO_ROWS, Copy, CopyTask
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.rows.table_files import TableFolders, fetched, find, marked_rows
from sharing_server.storage.scratch import scratch_file

_MOST_OUTPUTS = 128
"""The most copies written at once. Each takes a scratch file, and holds back up to a row group."""
_BYTES_PER_OUTPUT = 1 << 20
_PARALLEL = 16


async def make_copies(
    tasks: Sequence[CopyTask], sources: TableFolders, store: CopyStore, scratch: Path
) -> dict[str, Copy]:
    """Makes the copies of tasks that all have the same `key`, and gives them by id."""
    readings: dict[Hashable, list[CopyTask]] = defaultdict(list)
    for task in tasks:
        readings[reading_of(task)].append(task)
    async with AsyncExitStack() as stack:
        maker = _Maker(sources, store, scratch, stack)
        for alike in readings.values():
            for start in range(0, len(alike), _MOST_OUTPUTS):
                await maker.make(alike[start : start + _MOST_OUTPUTS])
    return maker.copies


async def try_copy(task: CopyTask, sources: TableFolders, scratch: Path) -> int:
    """Gives the size of a snapshot's copy, or raises whatever making it would. It keeps nothing."""
    marked = await marked_rows(task.without, sources)
    folder, file = await find(task.key, sources)
    with reporting_file_faults(file.name), pa.MockOutputStream() as counter:
        async with fetched(folder, file, scratch) as source:
            await work_through(write_copy(task, marked, source, counter))
        return int(counter.size())


class _Maker:
    """Makes copies of one file, which it fetches once, if at all."""

    def __init__(
        self, sources: TableFolders, store: CopyStore, scratch: Path, stack: AsyncExitStack
    ) -> None:
        self.copies: dict[str, Copy] = {}
        self._sources, self._store, self._scratch, self._stack = sources, store, scratch, stack
        self._source: BinaryIO | None = None

    async def make(self, tasks: Sequence[CopyTask]) -> None:
        """Makes the copies of tasks that share a reading."""
        first = tasks[0]
        marked = await rows_marked_for(first, self._sources)
        if first.is_difference and not marked:
            return await self._record({task.id: NO_ROWS for task in tasks})
        if self._source is None:
            self._folder, self._file = await find(first.key, self._sources)
        with reporting_file_faults(self._file.name):
            if tasks := await self._but_for_plain_originals(tasks):
                self._source = self._source or await self._stack.enter_async_context(
                    fetched(self._folder, self._file, self._scratch)
                )
                if first.spec.row_test:
                    await self._make_filtered(tasks, marked, self._source)
                else:
                    await self._write({t.id: (t, None) for t in tasks}, marked, self._source)
        return None

    async def _but_for_plain_originals(self, tasks: Sequence[CopyTask]) -> list[CopyTask]:
        if hopeful := [*filter(could_stay, tasks)]:
            with decoding():
                reader = await read_footer(self._folder, self._file)
            if can_stay(hopeful[0], reader.schema_arrow):
                original = Copy(None, self._file.size, reader.metadata.num_rows, None)
                await self._record({task.id: original for task in hopeful})
        return [task for task in tasks if task.id not in self.copies]

    async def _make_filtered(
        self, tasks: Sequence[CopyTask], marked: BitMap64, source: BinaryIO
    ) -> None:
        chosen = [BitMap64() for _ in tasks]
        await work_through(choose_rows(tasks, marked, source, chosen))
        await self._require_unchanged()
        kept = [(task, rows) for task, rows in zip(tasks, chosen, strict=True) if rows]
        content_ids = {task.id: _content_id(task, self._file.size, rows) for task, rows in kept}
        wanted = {content_ids[task.id]: (task, rows) for task, rows in kept}
        found = await in_parallel(self._store.find, [*wanted], _PARALLEL)
        self.copies |= {id: copy for id, copy in zip(wanted, found, strict=True) if copy}
        await self._write(
            {id: w for id, w in wanted.items() if id not in self.copies}, marked, source
        )
        shared = {id: self.copies[content] for id, content in content_ids.items()}
        await self._record({task.id: shared.get(task.id, NO_ROWS) for task in tasks})

    async def _write(
        self,
        wanted: Mapping[str, tuple[CopyTask, BitMap64 | None]],
        marked: BitMap64,
        source: BinaryIO,
    ) -> None:
        async def publish(id: str) -> None:
            content = outputs[id].target if written[id].rows else None
            original = sha256(outputs[id].task.key.encode()).digest()
            self.copies[id] = await self._store.publish(id, content, written[id], original)

        with ExitStack() as stack:
            outputs = {
                id: Output(task, stack.enter_context(scratch_file(self._scratch)), rows)
                for id, (task, rows) in wanted.items()
            }
            if outputs:
                steps = write_copies([*outputs.values()], marked, source)
                await work_through(steps, len(outputs) * _BYTES_PER_OUTPUT)
                await self._require_unchanged()
                pairs = ((id, described(o.target, o.task.spec)) for id, o in outputs.items())
                written = {id: about async for id, about in threads.compute_in_steps(pairs)}
                await in_parallel(publish, [*outputs], _PARALLEL)

    async def _record(self, copies: Mapping[str, Copy]) -> None:
        """Publishes manifests that have no file of their own."""

        async def publish(id: str) -> None:
            self.copies[id] = await self._store.publish(id, None, copies[id])

        await in_parallel(publish, [*copies], _PARALLEL)

    async def _require_unchanged(self) -> None:
        """Raises if a local original has changed, since it is read in place."""
        if self._folder.location.is_local:
            await self._folder.read(self._file, 0, 0)


async def rows_marked_for(task: CopyTask, sources: TableFolders) -> BitMap64:
    """Reads the rows to keep of a difference, or else those to drop."""
    marked = await marked_rows(task.without, sources)
    return await marked_rows(task.only, sources) - marked if task.is_difference else marked


async def work_through(steps: Iterator[None], extra_bytes: int = _BYTES_PER_OUTPUT) -> None:
    """Runs the steps of work on one file's rows, once the memory budget has room for it."""
    async with memory.BUDGET.holding(DECODING_BYTES + extra_bytes):
        async for _ in threads.compute_in_steps(steps):
            pass


def _content_id(task: CopyTask, size: int, rows: BitMap64) -> str:
    vectors = [vector and vector.dv_id for vector in (task.without, task.only)]
    source = [task.key, size, task.is_change_file, task.is_difference, *vectors]
    content = json.dumps([task.spec.content_digest, *source]).encode() + rows.serialize()
    return task.spec.stored_id(sha256(content).hexdigest())
