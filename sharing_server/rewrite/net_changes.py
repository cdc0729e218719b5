"""Takes out of a change feed the updates whose two images are equal in the recipient's copies.

An update of only hidden or masked values would otherwise tell which rows it touched. Nothing pairs
the images, and they may lie in different files, so one commit's copies are compared as a whole.
"""

import math
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import blake2b, sha256
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import VARIANT_MARK, FileBatch
from sharing_server.delta.statistics.json_stats import live_rows
from sharing_server.rewrite.copying import described
from sharing_server.rewrite.making import work_through
from sharing_server.rewrite.packs import is_a_slice
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.store import CopyStore, source_digest_in
from sharing_server.rewrite.tasks import NO_ROWS, Copy
from sharing_server.rows.data_file import CHANGE_TYPE, marked_mask
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.rows.parquet_writing import parquet_writer
from sharing_server.rows.row_keys import row_keys
from sharing_server.rows.table_files import fetched, find
from sharing_server.storage.folder import Folder
from sharing_server.storage.scratch import scratch_file
from sharing_server.text_columns import escape, unescape_one

_IMAGE = struct.Struct("16s?IQ")
"""A row's digest, whether it is the image after, its file's index, and its position."""
_IMAGES_PER_BUCKET = 500_000
_MOST_BUCKETS = 256
_PARALLEL = 16


class Netting:
    """The net changes of one commit. `files` are the finished copies of its change files."""

    def __init__(
        self, files: FileBatch, spec: CopySpec, store: CopyStore, slices: Folder, scratch: Path
    ) -> None:
        # In one order on every replica, since that decides which of two equal rows is dropped.
        self._files = FileBatch(files.rows.sort_by("path"))
        self._spec, self._store, self._scratch = spec, store, scratch
        self._folders = [store.folder, slices]
        self._keys: list[str] = self._files["key"].to_pylist()
        own_ids = [id.hex() for id in self._files.digests("sha256").to_pylist()]
        self.id = sha256("".join(["net changes", *own_ids]).encode()).hexdigest()
        digests = (sha256(f"{self.id}{own}".encode()).hexdigest() for own in own_ids)
        self._ids = [*map(spec.stored_id, digests)]
        self._row_counts: list[int] = live_rows(self._files).to_pylist()

    async def copies(self) -> list[Copy]:
        """Finds or makes what stands for each file: itself, a copy with fewer rows, or nothing."""

        async def known(id: str) -> Copy | None:
            return self._store.recall(id) or await self._store.find(id)

        found = await in_parallel(known, self._ids, _PARALLEL)
        if all(found):
            return [*filter(None, found)]
        with reporting_file_faults("a copy of a change file"):
            unchanged = await self._unchanged_rows()
            return [copy or await self._publish(i, unchanged[i]) for i, copy in enumerate(found)]

    def with_copies(self, copies: list[Copy]) -> FileBatch:
        """Gives the commit's files with the net copies in their place.

        A file that has lost no row keeps its id, and another its place among the ids.
        """
        paths = [
            path if copy.key == key else f"{path}{VARIANT_MARK}{self.id}"
            for path, key, copy in zip(
                self._files["path"].to_pylist(), self._keys, copies, strict=True
            )
        ]
        files = self._files.with_columns(
            path=pa.array(paths, pa.string()),
            key=pa.array([copy.key for copy in copies], pa.string()),
            size=pa.array([copy.size for copy in copies], pa.int64()),
            stats=escape(pa.array([copy.stats for copy in copies], pa.string())),
        )
        return FileBatch(files.rows.filter(files["key"].is_valid()))

    async def _unchanged_rows(self) -> list[BitMap64]:
        """Finds, in each file, the images of updates that change nothing which is shown.

        The images go through scratch files, so that a commit of any size fits in memory.
        """
        rows = sum(self._row_counts)
        unchanged = [BitMap64() for _ in self._keys]
        with ExitStack() as stack:
            count = min(_MOST_BUCKETS, max(1, math.ceil(rows / _IMAGES_PER_BUCKET)))
            buckets = [stack.enter_context(scratch_file(self._scratch)) for _ in range(count)]
            for index, key in enumerate(self._keys):
                async with fetched(*await find(key, self._folders), self._scratch) as source:
                    await work_through(self._sort_images(index, source, buckets))
            await work_through(_pair(buckets, unchanged))
        return unchanged

    def _sort_images(self, index: int, source: BinaryIO, buckets: list[BinaryIO]) -> Iterator[None]:
        # Under a row filter, the copies have an update as a delete and an insert.
        kinds = (
            ("delete", "insert") if self._spec.row_test else ("update_preimage", "update_postimage")
        )
        partition, start = sha256(self._files["partition"][index].as_py().encode()).digest(), 0
        for batch in _row_groups(pq.ParquetFile(source)):
            sides = pc.index_in(batch[CHANGE_TYPE.name], pa.array(kinds))
            positions = pc.indices_nonzero(sides.is_valid())
            keys = row_keys(batch.drop_columns(CHANGE_TYPE.name).take(positions))
            for key, side, at in zip(
                keys, sides.drop_null().tolist(), positions.tolist(), strict=True
            ):
                digest = blake2b(key, digest_size=16, key=partition).digest()
                buckets[digest[0] % len(buckets)].write(
                    _IMAGE.pack(digest, side, index, start + at)
                )
            start += len(batch)
            yield

    async def _publish(self, index: int, dropped: BitMap64) -> Copy:
        id, key = self._ids[index], self._keys[index]
        if len(dropped) in (0, self._row_counts[index]):
            standing = NO_ROWS if dropped else self._copy_at(index)
            if is_a_slice(key):  # Or there would be a manifest for each tenant after all.
                return standing
            return await self._store.publish(id, None, standing)
        with scratch_file(self._scratch) as target:
            async with fetched(*await find(key, self._folders), self._scratch) as source:
                await work_through(_write_without(source, dropped, target))
            about = described(target, self._spec)
            return await self._store.publish(id, target, about, source_digest_in(key))

    def _copy_at(self, index: int) -> Copy:
        size, stats = (self._files[name][index].as_py() for name in ("size", "stats"))
        return Copy(self._keys[index], size, self._row_counts[index], unescape_one(stats))


def _pair(buckets: list[BinaryIO], unchanged: list[BitMap64]) -> Iterator[None]:
    for bucket in buckets:
        bucket.seek(0)
        images = bucket.read()
        counts = Counter((digest, side) for digest, side, _, _ in _IMAGE.iter_unpack(images))
        for digest, side, index, position in _IMAGE.iter_unpack(images):
            # Each image of the other side takes one of this side with it.
            if counts[digest, not side] > 0:
                counts[digest, not side] -= 1
                unchanged[index].add(position)
        yield


def _write_without(source: BinaryIO, dropped: BitMap64, target: BinaryIO) -> Iterator[None]:
    file, start = pq.ParquetFile(source), 0
    schema = file.schema_arrow.remove_metadata()
    with parquet_writer(target, schema, store_schema=False, data_page_version="1.0") as writer:
        writer.add_key_value_metadata(file.metadata.metadata or {})
        for batch in _row_groups(file):
            if len(kept := batch.filter(pc.invert(marked_mask(dropped, start, len(batch))))):
                writer.write_batch(kept)
            start += len(batch)
            yield


def _row_groups(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Reads a copy a row group at a time, since its row groups are bounded in bytes."""
    for group in range(file.num_row_groups):
        yield from file.read_row_group(group, use_threads=False).combine_chunks().to_batches()
