"""Writes and reads a mirror's data files, whose size does not depend on the source's."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, groupby
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.follow.mirror_schema import MirrorSchema, Partition
from sharing_server.follow.mirror_store import MirrorStore
from sharing_server.rows.data_file import DataFile
from sharing_server.rows.parquet_writing import parquet_writer
from sharing_server.writing.statistics import logged_statistics

_FILE_BYTES = 128 << 20
_DECODED_FILE_BYTES = 1 << 30  # A delete rewrites a file, however well it is compressed.
_ROW_GROUP_BYTES = 16 << 20
_BATCHES_PER_ROW_GROUP = 256
_DICTIONARY_BYTES = 128 << 10
# Readers go by the log, so any other partition simply has no folder.
_PLAIN_FOLDER = re.compile(r"[A-Za-z0-9]\w{0,63}=[\w.-]{0,63}\w", re.ASCII)


@dataclass(frozen=True)
class MirrorFile:
    """A data file of a mirror."""

    path: str
    size: int
    partition: Partition
    stats: str = ""
    """The file's statistics, which are known only of a new file."""


class MirrorFiles:
    """The data files of one commit in the making."""

    def __init__(self, store: MirrorStore, schema: MirrorSchema) -> None:
        self._store = store
        self.schema = schema
        self._stored = pa.schema(f for f in schema.arrow if f.name not in schema.partitioned_by)
        self._created: set[str] = set()

    @contextmanager
    def opened(self, file: MirrorFile) -> Iterator[DataFile]:
        partition = dict(zip(self.schema.partition_columns, file.partition, strict=True))
        with self._store.files.open_input_file(file.path) as source:
            yield DataFile(source, partition)

    def rows_of(self, file: MirrorFile, without: BitMap64 | None = None) -> Iterator[pa.Table]:
        with self.opened(file) as data:
            yield from map(pa.table, data.batches(self.schema.schema.columns, without))

    def holds_nan(self, file: MirrorFile) -> bool:
        with self.opened(file) as data:
            batches = data.batches(self.schema.columns_with_floats)
            return any(_has_nan(values) for batch in batches for values in batch.columns)

    def write(self, rows: Iterable[pa.Table]) -> list[MirrorFile]:
        """Writes rows to new files.

        One file is open at a time, so a partition's rows should come together.
        """
        files = []
        parts = (part for some in rows for part in self.schema.by_partition(some))
        for partition, run in groupby(parts, key=lambda part: part[0]):
            groups = _row_groups(some.select(self._stored.names) for _, some in run)
            for first in groups:
                files.append(self._write_file(partition, chain([first], groups)))
        return files

    def delete_all_but(self, kept: Iterable[MirrorFile]) -> None:
        """Deletes the files that were written here and are not needed after all."""
        for path in self._created - {file.path for file in kept}:
            with suppress(OSError):  # VACUUM will find it.
                self._store.files.delete_file(path)

    def _write_file(self, partition: Partition, groups: Iterator[pa.Table]) -> MirrorFile:
        """Writes one file, taking row groups until the file is full."""
        path, decoded = self._new_path(partition), 0
        footers: list[pq.FileMetaData] = []
        self._created.add(path)
        with self._store.files.open_output_stream(path) as target:
            with parquet_writer(
                target,
                self._stored,
                store_schema=False,
                dictionary_pagesize_limit=_DICTIONARY_BYTES,
                metadata_collector=footers,
            ) as writer:
                for group in groups:
                    writer.write_table(group)
                    decoded += group.nbytes
                    if target.tell() >= _FILE_BYTES or decoded >= _DECODED_FILE_BYTES:
                        break
            size = target.tell()
        return MirrorFile(path, size, partition, logged_statistics(footers[0], self.schema))

    def _new_path(self, partition: Partition) -> str:
        pairs = zip(self.schema.partitioned_by, partition, strict=True)
        folders = [f"{name}={value or '__HIVE_DEFAULT_PARTITION__'}" for name, value in pairs]
        is_plain = all(map(_PLAIN_FOLDER.fullmatch, folders))
        return "/".join([*(folders if is_plain else []), f"{uuid4()}.parquet"])


def _has_nan(values: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        return any(map(_has_nan, values.flatten()))
    if pa.types.is_nested(values.type):
        return _has_nan(values.values)
    return bool(pa.types.is_floating(values.type) and pc.is_nan(values).true_count)


def _row_groups(rows: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    size = 0
    for some in rows:
        pending.append(some)
        size += some.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(pending)
            pending, size = [], 0
        elif len(pending) >= _BATCHES_PER_ROW_GROUP:  # Tiny batches weigh more than their values.
            pending = [pa.concat_tables(pending).combine_chunks()]
    if pending:
        yield pa.concat_tables(pending)
