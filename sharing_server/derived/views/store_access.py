"""Reads and writes tables' files for an engine, which itself can reach none. Everything blocks."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

import orjson
import pyarrow as pa

from sharing_server import threads
from sharing_server.catalogs.registry import OpenDerived, TableRegistry
from sharing_server.concurrency import in_parallel
from sharing_server.config.settings import Settings
from sharing_server.delta.index.store import Index
from sharing_server.delta.schema.columns import Column
from sharing_server.derived.views.failures import ViewFailure, as_view_failure
from sharing_server.derived.views.sources import TableFiles
from sharing_server.errors import SharingError
from sharing_server.rewrite.tasks import vector_in
from sharing_server.rows.data_file import DataFile
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.table_files import TableFolders, find, marked_rows, ranges_of
from sharing_server.storage.folder import StoredFolder
from sharing_server.storage.location import Location

T = TypeVar("T")

_FILES_AT_ONCE = 4
_CACHE_BYTES = 64 << 20
_NEEDED_SETTINGS = ("version", "storage", "catalogs", "rewrite_location", "state_dir")


@dataclass(frozen=True)
class StoreKeys:
    """What another process needs to reach this server's stores. It holds their secrets."""

    settings: dict[str, Any]
    open_derived: OpenDerived | None

    @classmethod
    def of(cls, tables: TableRegistry) -> Self:
        needed = {key: getattr(tables.settings, key) for key in _NEEDED_SETTINGS}
        return cls(needed, tables.open_derived)

    @contextmanager
    def opened(self, scratch: Path) -> Iterator["StoreAccess"]:
        """Gives access to the stores, through an event loop on a thread of its own."""
        settings = Settings.model_construct(**self.settings, cache_bytes=_CACHE_BYTES)
        tables, loop = TableRegistry(settings, self.open_derived), asyncio.new_event_loop()
        tables.cache.index = Index(scratch / "index", 0)
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        access = StoreAccess(tables, loop, scratch)
        try:
            yield access
        except Exception:
            access.delete_uploads()
            raise
        finally:
            access.wait_for(_cancel_all())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


class StoreAccess:
    """The stores, for threads that have no event loop."""

    def __init__(
        self, tables: TableRegistry, loop: asyncio.AbstractEventLoop, scratch: Path
    ) -> None:
        self._tables, self._loop, self.scratch = tables, loop, scratch
        self._uploaded: list[tuple[StoredFolder, str]] = []

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def upload(self, place: Location, name: str, content: BinaryIO) -> None:
        folder = self._tables.stores.folder(place)
        self._uploaded.append((folder, name))
        self.wait_for(folder.upload(name, content))

    def delete_uploads(self) -> None:
        """Deletes what has been written, as far as the store lets it. A vacuum takes the rest."""
        with suppress(SharingError):
            for folder, name in self._uploaded:
                self.wait_for(folder.delete(name))

    def batches(
        self, table: TableFiles, columns: Sequence[Column]
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yields some columns of a table's rows in no order, with their files' positions."""
        ready: asyncio.Queue[tuple[int, pa.RecordBatch] | Exception | None] = asyncio.Queue(1)

        async def read_all() -> None:
            async def read(position: int) -> None:
                [file] = table.files.slice(position, 1).to_pylist()
                async with aclosing(self._file_batches(table, folders, file, columns)) as batches:
                    async for batch in batches:
                        await ready.put((position, batch))

            try:
                with as_view_failure(table.label):
                    folders = [await self._tables.folder(place) for place in table.places]
                    await in_parallel(read, range(len(table.files)), _FILES_AT_ONCE)
                await ready.put(None)
            except Exception as error:
                await ready.put(error)

        reading = asyncio.run_coroutine_threadsafe(read_all(), self._loop)
        try:
            while item := self.wait_for(ready.get()):
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            if not self._loop.is_closed():
                reading.cancel()

    async def _file_batches(
        self,
        table: TableFiles,
        folders: TableFolders,
        entry: dict[str, Any],
        columns: Sequence[Column],
    ) -> AsyncGenerator[pa.RecordBatch, None]:
        marked = await marked_rows(vector_in(entry), folders)
        folder, file = await find(entry["key"], folders)
        logged = orjson.loads(entry.get("partition") or "{}")
        partition = {column: logged.get(column.physical_name) for column in table.partition_columns}
        with reporting_file_faults(file.name):
            async with ranges_of(folder, file, self.scratch) as local:
                await local.move_to_footer()
                data = await threads.compute(
                    DataFile, local.source, partition, by_id=table.maps_by_id
                )
                for span, batches in data.row_groups(columns, marked):
                    await local.move_to(span)
                    async for batch in threads.compute_in_steps(map(_valid, filter(len, batches))):
                        yield batch


def _valid(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Refuses strings that are not UTF-8. Spark lets those be, and DuckDB would not notice."""
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_nested(values.type) or _has_more_than_ascii(values):
            try:
                values.validate(full=True)
            except pa.ArrowInvalid:
                raise ViewFailure(f"the column {name} holds text that is not UTF-8") from None
    return batch


def _has_more_than_ascii(values: pa.Array) -> bool:
    """Looks at the bytes of some strings all at once, in a tenth of the time of validating each."""
    return pa.types.is_string(values.type) and not bytes(values.buffers()[2] or b"").isascii()


async def _cancel_all() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
