"""Reads manifest lists and manifests ("Manifest Lists", "Manifests")."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple, Self

from sharing_server import threads
from sharing_server.cache import Cache
from sharing_server.concurrency import all_of
from sharing_server.derived.iceberg.metadata import Json, TableMetadata
from sharing_server.derived.iceberg.source_files import SourceFiles, decoding_metadata
from sharing_server.errors import UnsupportedTable

FILE_PATH_ID = 2147483546
"""The id of a position delete file's column of data files."""

_DELETED = 2
_UNWANTED = frozenset({"column_sizes", "value_counts", "nan_value_counts", "distinct_counts"})
_ENTRIES_AT_ONCE = 2048
_FETCHED_AT_ONCE = 8
_BYTES_PER_ENTRY = 600


class EntryContent(IntEnum):
    """What a file that a manifest names holds."""

    DATA = 0
    POSITION_DELETES = 1
    EQUALITY_DELETES = 2


class Manifest(NamedTuple):
    """One entry of a manifest list."""

    url: str
    size: int | None = None
    spec_id: int | None = None
    """None where a snapshot of format version 1 names its manifests itself."""
    has_deletes: bool = False
    sequence_number: int = 0


class Entry(NamedTuple):
    """A data file or a delete file that is live in a snapshot."""

    url: str
    size: int
    records: int
    sequence_number: int
    spec_id: int
    partition: tuple[Any, ...]
    content: int
    data_url: str | None = None
    """The one data file that a delete file is for, if it is known to be for only one."""
    vector: tuple[int, int] | None = None
    """The offset and size of a deletion vector in its Puffin file."""
    equality_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class _Entries:
    entries: list[Entry]

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_ENTRY * len(self.entries)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


class Manifests:
    """Reads one table's manifests."""

    def __init__(self, files: SourceFiles, metadata: TableMetadata, cache: Cache) -> None:
        self._files, self._metadata, self._cache = files, metadata, cache

    async def of(self, snapshot_id: int | None) -> list[Manifest]:
        """Lists a snapshot's manifests, but for those that name no live file."""
        if snapshot_id is None:
            return []
        with decoding_metadata(f"snapshot {snapshot_id}"):
            snapshot = self._metadata.snapshots[snapshot_id]
            if not (url := snapshot.get("manifest-list")):
                return [Manifest(url) for url in snapshot["manifests"]]
        if snapshot.get("key-id"):
            raise _encrypted(url)
        content = await self._files.read(url)
        with decoding_metadata(url):
            return await threads.compute(lambda: [*_listed(content)])

    async def entries(self, manifest: Manifest) -> list[Entry]:
        """Gives a manifest's live files. They are cached, as each delete needs all data files."""

        async def load() -> _Entries:
            parts = self.parts_of([manifest])
            return _Entries([entry async for part in parts for entry, _ in part])

        return (await self._cache.get((_Entries, self._metadata.uuid, manifest), load)).entries

    async def parts_of(
        self, manifests: Sequence[Manifest]
    ) -> AsyncIterator[list[tuple[Entry, Json]]]:
        """Yields manifests' live files, some of one at a time, each with its whole `data_file`."""
        for start in range(0, len(manifests), _FETCHED_AT_ONCE):
            some = manifests[start : start + _FETCHED_AT_ONCE]
            contents = await all_of(self._files.read(manifest.url) for manifest in some)
            for manifest, content in zip(some, contents, strict=True):
                with decoding_metadata(manifest.url):
                    async for part in threads.compute_in_steps(_parts(content, manifest)):
                        yield part


def _parts(content: bytes, manifest: Manifest) -> Iterator[list[tuple[Entry, Json]]]:
    if manifest.size not in (None, len(content)):
        raise ValueError(f"it has {len(content)} bytes, and not {manifest.size}")
    entries = _live_entries(content, manifest)
    while part := list(islice(entries, _ENTRIES_AT_ONCE)):
        yield part


def _listed(content: bytes) -> Iterator[Manifest]:
    from sharing_server.derived.iceberg.avro import records_in  # It needs the extra `iceberg`.

    for row in records_in(content):
        if row.get("key_metadata"):
            raise _encrypted(row["manifest_path"])
        # Version 1 had other names for the counts, and may leave them out.
        counts = [
            row.get(f"{state}_files_count", row.get(f"{state}_data_files_count"))
            for state in ("added", "existing")
        ]
        if counts != [0, 0]:
            yield Manifest(
                url=row["manifest_path"],
                size=row["manifest_length"],
                spec_id=row["partition_spec_id"],
                has_deletes=bool(row.get("content")),
                sequence_number=row.get("sequence_number") or 0,
            )


def _live_entries(content: bytes, manifest: Manifest) -> Iterator[tuple[Entry, Json]]:
    from sharing_server.derived.iceberg.avro import header_of, records_in

    spec_id = manifest.spec_id
    if spec_id is None:
        spec_id = int(header_of(content).get("partition-spec-id", 0))
    for row in records_in(content, _UNWANTED):
        if row["status"] == _DELETED:
            continue
        file, number = row["data_file"], row.get("sequence_number")
        kind = file.get("content") or EntryContent.DATA
        if file["file_format"] != "PARQUET" or file.get("key_metadata"):
            _require_readable(file, kind)
        entry = Entry(
            file["file_path"],
            file["file_size_in_bytes"],
            file["record_count"],
            manifest.sequence_number if number is None else number,
            spec_id,
            tuple(file["partition"].values()),
            kind,
        )
        yield _as_delete(entry, file) if kind else entry, file


def _as_delete(entry: Entry, file: Json) -> Entry:
    if EntryContent(entry.content) is EntryContent.EQUALITY_DELETES:
        return entry._replace(equality_ids=tuple(sorted(file["equality_ids"])))
    if file["file_format"].upper() == "PUFFIN":
        vector = file["content_offset"], file["content_size_in_bytes"]
        return entry._replace(data_url=file["referenced_data_file"], vector=vector)
    low, high = ((file.get(f"{end}_bounds") or {}).get(FILE_PATH_ID) for end in ("lower", "upper"))
    only = low.decode() if low and low == high else None
    return entry._replace(data_url=file.get("referenced_data_file") or only)


def _require_readable(file: Json, content: int) -> None:
    if file.get("key_metadata"):
        raise _encrypted(file["file_path"])
    format = file["file_format"].upper()
    if format != "PARQUET" and (format, content) != ("PUFFIN", EntryContent.POSITION_DELETES):
        raise UnsupportedTable(
            f"This Iceberg table has {'delete' if content else 'data'} files in {format:.10}, and "
            "Delta Sharing has only Parquet. The provider must set write.format.default to "
            "parquet, and rewrite them.",
            detail=f"such as {file['file_path']}",
        )


def _encrypted(url: str) -> UnsupportedTable:
    return UnsupportedTable(
        "This Iceberg table is encrypted, so no recipient could read its files.", detail=url
    )
