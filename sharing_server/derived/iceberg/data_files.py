"""Logs an Iceberg table's data files: as they are wherever that is right, or else converted."""

from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2b
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.derived.commits import logged_files
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.iceberg.layout import Layout
from sharing_server.derived.iceberg.manifests import Entry
from sharing_server.derived.iceberg.metadata import Json, TableMetadata
from sharing_server.derived.iceberg.projection import Projection
from sharing_server.derived.iceberg.source_files import SourceFiles
from sharing_server.derived.iceberg.statistics import Describer
from sharing_server.derived.own_files import convert, own_path
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.writing.log import LoggedFile

_STEM_DIGITS = 32
_MOST_SAMPLES = 32
_PARALLEL_FOOTERS = 16
_PARALLEL_CONVERSIONS = 2


def stem_of(url: str) -> str:
    """Gives the start of the name of a data file's conversion."""
    return blake2b(url.encode(), digest_size=_STEM_DIGITS // 2).hexdigest()


class LiveFiles:
    """The files of the log's head. Each goes by its *name*: its path, or a conversion's stem."""

    def __init__(self, table: ForeignTable, source: SourceFiles, files: FileSet) -> None:
        self._source, self._files, self._prefix = source, files, own_path(table, "")

    def is_converted(self, file: LoggedFile) -> bool:
        return file.path.startswith(self._prefix)

    def names(self, *, with_vectors: bool = False) -> set[str]:
        """Gives the names of all files, or of those that have a deletion vector. Blocks."""
        files = self._files.where(lambda b: b["dv_id"].is_valid()) if with_vectors else self._files
        return {name for part in files for name in part.pick(self._names(part.batch)).to_pylist()}

    def name_among(self, names: Collection[str], url: str) -> str | None:
        """Gives the name of a data file of the source, if it is one of some names."""
        if not names:
            return None
        path = self._source.logged_path(url)
        return path if path in names else stem if (stem := stem_of(url)) in names else None

    def of_urls(self, urls: Collection[str]) -> dict[str, LoggedFile]:
        """Finds the files that stand for some of the source's, by name. Blocks."""
        if not (urls and len(self._files)):
            return {}
        return self.named([*map(self._source.logged_path, urls), *map(stem_of, urls)])

    def named(self, names: Collection[str]) -> dict[str, LoggedFile]:
        """Finds the files of some names. Blocks."""
        if not names:
            return {}
        wanted, start = pa.array(list(names), pa.string()), len(self._prefix)
        found = logged_files(self._files.where(lambda batch: pc.is_in(self._names(batch), wanted)))
        return {
            file.path[start : start + _STEM_DIGITS] if self.is_converted(file) else file.path: file
            for file in found
        }

    def _names(self, batch: FileBatch) -> pa.Array:
        paths, start = batch["path"], len(self._prefix)
        if not batch.summary.has_odd_keys:
            return paths
        stems = pc.utf8_slice_codeunits(paths, start, start + _STEM_DIGITS)
        return pc.if_else(pc.starts_with(paths, self._prefix), stems, paths)


class DataFiles:
    """Makes the log's entries for data files, under one layout."""

    def __init__(
        self, table: ForeignTable, source: SourceFiles, metadata: TableMetadata, layout: Layout
    ) -> None:
        self._table, self._source, self._metadata, self._layout = table, source, metadata, layout
        self.describer = Describer(metadata, layout)
        self._samples_left = _MOST_SAMPLES
        self._needs_every_footer = layout.needs_every_footer

    async def logged(self, files: Sequence[tuple[Entry, Json]], time_ms: int) -> list[LoggedFile]:
        """Gives the entries for some files of one manifest, without their deletion vectors."""

        def as_they_are() -> list[LoggedFile]:
            path, describer = self._source.logged_path, self.describer
            return [
                LoggedFile(
                    path(e.url), e.size, time_ms, describer.partition(e), describer.stats(about)
                )
                for e, about in files
            ]

        logged = await threads.compute(as_they_are)
        misread = await self.misread_among([entry for entry, _ in files])

        async def replace(place: int) -> None:
            logged[place] = await self._converted(files[place][0], logged[place], misread[place])

        await in_parallel(replace, list(misread), _PARALLEL_CONVERSIONS)
        return logged

    async def misread_among(self, entries: Sequence[Entry]) -> dict[int, Projection]:
        """Finds the files that Delta's readers would misread, by their places among some.

        Where the metadata shows that none would be, a few footers are still read, and all once one
        of those proves it wrong.
        """
        if entries and not self._needs_every_footer and self._samples_left:
            self._samples_left -= 1
            self._needs_every_footer = await self._if_misread(entries[0]) is not None
        if not self._needs_every_footer:
            return {}
        found = await in_parallel(self._if_misread, entries, _PARALLEL_FOOTERS)
        return {place: projection for place, projection in enumerate(found) if projection}

    async def _if_misread(self, entry: Entry) -> Projection | None:
        stored, constants = await self._source.find(entry.url), self.describer.constants(entry)
        with reporting_file_faults(entry.url), decoding():
            columns = (await read_footer(*stored)).schema_arrow
        projection = Projection(columns, self._metadata.name_mapping, constants)
        is_right = await threads.compute(projection.is_read_rightly, self._layout)
        return None if is_right else projection

    async def _converted(self, entry: Entry, file: LoggedFile, columns: Projection) -> LoggedFile:
        fields = [field for field in self._layout.root.children if field.type != "unknown"]
        schema = pa.schema([field.arrow_field(self._layout.physical_names) for field in fields])

        def batches(original: BinaryIO) -> Iterator[pa.RecordBatch]:
            return columns.batches(original, fields, schema)

        stored = await self._source.find(entry.url)
        own = await convert(self._table, stored, stem_of(entry.url), schema, batches)
        return file._replace(path=own.path, size=own.size)
