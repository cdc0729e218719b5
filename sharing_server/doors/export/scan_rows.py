"""Reads the rows of a scan on this server, for whoever is shown values and not files."""

from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing
from copy import copy
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, Self

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.access.limits import waiting_for_a_store
from sharing_server.delta.actions import deletion_vectors
from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.statistics.json_stats import live_rows
from sharing_server.memory import MemoryShare
from sharing_server.rewrite.presentation import Presentation
from sharing_server.rewrite.tasks import vector_in
from sharing_server.rows.data_file import DataFile
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.table_files import find, marked_rows, ranges_of
from sharing_server.scan.results import SnapshotScan
from sharing_server.text_columns import concatenated

FileAction = dict[str, Any]

_FILES_AT_ONCE = 1024


class ScanRows:
    """Some top-level columns of a scan's files, with variants as JSON text."""

    def __init__(self, scan: SnapshotScan, scratch: Path, columns: Collection[Column] = ()) -> None:
        """Prepares to read some columns, or all if none is given.

        One row group of a cloud's file lies under `scratch` while it is read.
        """
        self._scan, self._scratch = scan, scratch
        shown = scan.configuration
        self._columns = [*(columns or shown.schema.columns)]
        self._presentation = Presentation(shown.schema, shown.mapped, {}, b"", {"variant"})
        self.columns = [*map(self._presentation.shown, self._columns)]
        self.schema = arrow_schema(self.columns)
        self.shown_schema = self._presentation.schema
        """All of the scan's columns, in the types that rows have here."""
        self._wanted: pa.Array | None = None
        self._listed: list[FileAction] | None = None

    def file_ids(self) -> pa.Array:
        """Gives an id for each file. Scans have one in common only for the same rows. Blocks."""
        ids = [pa.array([], pa.binary())]
        for part in self._scan.files():
            digests = part.pick(self._scan.ids.ids(part.batch)).cast(pa.binary())
            vectors = part.pick(part.batch["dv_id"]).cast(pa.binary()).fill_null(b"")
            ids.append(pc.binary_join_element_wise(digests, vectors, b""))
        return pa.concat_arrays(ids)

    def fingerprint(self) -> str:
        """Gives a text that scans share only if they have the same columns and files. Blocks."""
        digest = sha256(
            repr([(c.physical_path, c.name, c.type_text) for c in self.columns]).encode()
        )
        digest.update(concatenated(self.file_ids().sort()))
        return digest.hexdigest()[:32]

    def only(self, wanted: pa.Array) -> Self:
        """Gives the rows of some files, by a mask in the order of `file_ids`."""
        some = copy(self)
        some._wanted = wanted
        return some

    async def by_file(self) -> AsyncGenerator[Self, None]:
        """Yields the rows of each file apart, in the order of `file_ids`."""
        async for actions in threads.compute_in_steps(self._actions()):
            for action in actions:
                one = copy(self)
                one._listed = [action]
                yield one

    def least_row_count(self) -> int:
        """Counts the rows that the files' statistics vouch for. Blocks."""
        return sum(pc.sum(p.pick(live_rows(p.batch))).as_py() for p in self._scan.files())

    async def batches(
        self, share: MemoryShare, limit: int | None = None
    ) -> AsyncGenerator[pa.RecordBatch | None, None]:
        """Yields the rows up to a limit, in batches that are bounded in bytes and never empty.

        It takes the share to read, and yields None after each row group. It then holds no rows,
        so the share can be given back.
        """
        async with aclosing(self._row_groups()) as groups:
            while limit != 0 and (group := await anext(groups, None)):
                name, batches = group
                await share.take()
                with reporting_file_faults(name):
                    async for batch in threads.compute_in_steps(batches):
                        if limit is not None:
                            batch = batch[: min(limit, len(batch))]
                            limit -= len(batch)
                        yield batch
                        if limit == 0:
                            break
                batch = None  # Or this frame would hold the last rows.
                yield batch

    async def _row_groups(self) -> AsyncGenerator[tuple[str, Iterator[pa.RecordBatch]], None]:
        """Yields each row group's batches with its file's name, once its bytes are at hand."""
        folders = self._scan.folders
        async for actions in threads.compute_in_steps(self._actions()):
            for action in actions:
                with waiting_for_a_store():
                    marked = await marked_rows(vector_in(action), folders)
                    folder, file = await find(action["key"], folders)
                with reporting_file_faults(file.name):
                    async with ranges_of(folder, file, self._scratch) as local:
                        with waiting_for_a_store():
                            await local.move_to_footer()
                        opened = await threads.compute(self._opened, local.source, action)
                        for span, batches in opened.row_groups(self._columns, marked):
                            with waiting_for_a_store():
                                await local.move_to(span)
                            yield file.name, map(self._presented, filter(len, batches))

    def _actions(self) -> Iterator[list[FileAction]]:
        if self._listed is not None:
            yield self._listed
            return
        passed = 0
        for part in self._scan.files():
            rows = part.pick(
                part.batch.rows.select(["key", "partition", *deletion_vectors.COLUMNS])
            )
            if self._wanted is not None:
                rows = rows.filter(self._wanted.slice(passed, len(part)))
                passed += len(part)
            for start in range(0, len(rows), _FILES_AT_ONCE):
                yield rows.slice(start, _FILES_AT_ONCE).to_pylist()

    def _opened(self, source: BinaryIO, action: FileAction) -> DataFile:
        shown, logged = self._scan.configuration, orjson.loads(action["partition"] or "{}")
        partition = {column: logged.get(column.physical_name) for column in shown.partition_columns}
        return DataFile(source, partition, by_id=shown.maps_by_id)

    def _presented(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        values = map(self._presentation.values, batch.columns, self._columns)
        return pa.record_batch([*values], self.schema)
