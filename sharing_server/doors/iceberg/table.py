"""The objects of one Iceberg table, each made when it is asked for.

    LOCATION/metadata/VERSION-UUID.metadata.json
    LOCATION/metadata/snap-VERSION-DAY.avro               A manifest list.
    LOCATION/metadata/m-VERSION-DAY-PART-DIGEST.avro      A manifest: one part of the files.
    LOCATION/data/NAME

DAY is for a table with a window, and ends in a letter that says whether there are bounds. A name
with a digest gives those very bytes, or is not found.

PyIceberg gets a partitioned table at LOCATION/with-partitions, where the data files hold their
partition columns.
"""

import json
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from hashlib import sha256
from typing import Self

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.doors.content import Content
from sharing_server.doors.extended_file import ExtendedFile
from sharing_server.doors.iceberg.manifests import ManifestFile, ManifestWriter, manifest_list
from sharing_server.doors.iceberg.metadata import (
    day_number,
    listable,
    metadata_name,
    snapshot_id,
    table_metadata,
    table_uuid,
)
from sharing_server.doors.iceberg.partition_columns import (
    with_extended_sizes,
    with_partition_columns,
)
from sharing_server.doors.iceberg.schemas import Json, iceberg_schema
from sharing_server.errors import NotFound
from sharing_server.scan.engines.files import EngineFile, EngineFiles
from sharing_server.scan.engines.history import MOST_VERSIONS, file_named, history_of
from sharing_server.scan.engines.snapshots import EngineSnapshot, EngineTable

_PARTS_AT_ONCE = 2
_WITH_PARTITIONS = "with-partitions"
_METADATA = re.compile(
    r"(\d{5,18})-([0-9a-f]{8})-([0-9a-f]{4}-[0-9a-f]{4})-[0-9a-f-]{17}\.metadata\.json", re.ASCII
)
_LIST = re.compile(r"snap-(\d{1,18})-(\d{1,7})([bn])\.avro", re.ASCII)
_MANIFEST = re.compile(r"m-(\d{1,18})-(\d{1,7})([bn])-(\d{1,9})-([0-9a-f]{32})\.avro", re.ASCII)


@dataclass
class _Manifests:
    """The manifests of one version, by part. None for an empty part."""

    version: int = -1
    parts: list[ManifestFile | None] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return 300 * len(self.parts)

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


@dataclass(frozen=True)
class IcebergTable:
    """One recipient's table. Its location is a folder under `root`, named after its UUID."""

    table: EngineTable
    root: str
    has_partitions_in_files: bool = False

    async def load(self, *, with_history: bool = True, agent: str = "") -> tuple[str, Json]:
        """Gives the location of the latest metadata file, and its metadata.

        DuckDB hangs for good if it cannot fetch a manifest list. So for that user `agent` the list
        is made now, where a failure reaches the user.
        """
        snapshot = await self.table.plan()
        if "duckdb" in agent.lower():
            await self._list(snapshot, "b")
        most, table = MOST_VERSIONS if with_history else 1, self
        if "pyiceberg" in agent.lower():
            versions = await history_of(snapshot, most)
            is_partitioned = any(each.configuration.partition_columns for each in versions)
            table = replace(self, has_partitions_in_files=is_partitioned)
        name, metadata, _ = await table._metadata(snapshot, most)
        return f"{table._location(snapshot)}/metadata/{name}", metadata

    async def object(self, key: str) -> Content | EngineFile | ExtendedFile:
        """Gives the object under a key, which is its path from `root`."""
        match key.split("/"):
            case [uuid, folder, kind, name] if folder == _WITH_PARTITIONS:
                table = replace(self, has_partitions_in_files=True)
                return await table.object(f"{uuid}/{kind}/{name}")
            case [uuid, "data", name]:
                file = await file_named(self.table, name, uuid)
                if self.has_partitions_in_files:
                    return await with_partition_columns(file, self.table.granted.tables.rendered)
                return file
            case [uuid, "metadata", name] if found := _METADATA.fullmatch(name):
                snapshot = await self._snapshot(uuid, found[1], int(found[3].replace("-", ""), 16))
                versions = min(max(1, int(found[2], 16)), MOST_VERSIONS)
                own_name, _, content = await self._metadata(snapshot, versions)
                if own_name == name:
                    return Content(content, await snapshot.timestamp())
            case [uuid, "metadata", name] if found := _LIST.fullmatch(name):
                snapshot = await self._snapshot(uuid, found[1], int(found[2]))
                return Content(await self._list(snapshot, found[3]), await snapshot.timestamp())
            case [uuid, "metadata", name] if found := _MANIFEST.fullmatch(name):
                snapshot = await self._snapshot(uuid, found[1], int(found[2]))
                return await self._manifest(snapshot, found[3], int(found[4]), found[5])
        raise _no_such_object()

    def _location(self, snapshot: EngineSnapshot) -> str:
        location = f"{self.root}/{table_uuid(snapshot)}"
        return f"{location}/{_WITH_PARTITIONS}" if self.has_partitions_in_files else location

    async def _snapshot(self, uuid: str, version: str, day: int) -> EngineSnapshot:
        if day > date.max.toordinal():
            raise _no_such_object()
        snapshot = await self.table.plan(int(version), date.fromordinal(day) if day else None)
        if (uuid, day) != (table_uuid(snapshot), day_number(snapshot.today)):
            raise _no_such_object()
        return snapshot

    async def _metadata(self, snapshot: EngineSnapshot, most: int) -> tuple[str, Json, bytes]:
        history, location = listable(await history_of(snapshot, most)), self._location(snapshot)

        def write() -> tuple[str, Json, bytes]:
            metadata = table_metadata(snapshot, history, location)
            content = json.dumps(metadata).encode()
            return metadata_name(snapshot, len(history), content), metadata, content

        return await threads.compute(write)

    async def _list(self, snapshot: EngineSnapshot, kind: str) -> bytes:
        key = ("manifests", self._location(snapshot), kind, snapshot.configuration.schema.text)
        manifests = await snapshot.cached(
            (key, snapshot.version), lambda: self._written(snapshot, kind, key)
        )
        folder, day = f"{self._location(snapshot)}/metadata", day_number(snapshot.today)
        prefix = f"{folder}/m-{snapshot.version}-{day}{kind}"
        named = [
            (f"{prefix}-{n}-{each.digest}.avro", each)
            for n, each in enumerate(manifests.parts)
            if each
        ]
        spec_id = iceberg_schema(snapshot.configuration).spec_id
        return manifest_list(named, spec_id, snapshot_id(snapshot.version), snapshot.version + 1)

    async def _written(self, snapshot: EngineSnapshot, kind: str, key: Hashable) -> _Manifests:
        """Gives a version's manifests, writing again only those that commits have since touched."""

        async def nothing() -> _Manifests:
            return _Manifests()

        files, writer = await snapshot.files(), self._writer(snapshot, kind)
        last = await snapshot.cached((key, "last"), nothing)
        since, parts = last.version, list(last.parts)
        is_alike = len(parts) == files.parts
        if is_alike and (touched := await snapshot.file_keys_touched_since(since)) is not None:
            due = await threads.compute(lambda: files.parts_with(touched))
        else:
            due, parts = set(range(files.parts)), [None] * files.parts

        async def write(part: int) -> None:
            parts[part] = None
            if written := await self._part(files, part, writer):
                parts[part], content = written
                await self._cache_manifest(snapshot, written[0].digest, content)

        await in_parallel(write, sorted(due), _PARTS_AT_ONCE)
        if snapshot.version > last.version:
            last.version = snapshot.version
            last.parts = parts
        return _Manifests(snapshot.version, parts)

    async def _manifest(
        self, snapshot: EngineSnapshot, kind: str, part: int, digest: str
    ) -> Content:
        async def write() -> Content:
            files = await snapshot.files()
            if part >= files.parts:
                raise _no_such_object()
            written = await self._part(files, part, self._writer(snapshot, kind))
            if not written or written[0].digest != digest:
                raise _no_such_object()
            return Content(written[1], await snapshot.timestamp())

        return await self.table.granted.tables.rendered.get((snapshot.render_key, digest), write)

    async def _cache_manifest(self, snapshot: EngineSnapshot, digest: str, content: bytes) -> None:
        async def keep() -> Content:
            return Content(content, await snapshot.timestamp())

        await self.table.granted.tables.rendered.get((snapshot.render_key, digest), keep)

    async def _part(
        self, files: EngineFiles, part: int, writer: ManifestWriter
    ) -> tuple[ManifestFile, bytes] | None:
        if (batch := await files.part(part)) is None:
            return None
        if self.has_partitions_in_files:
            batch = await with_extended_sizes(files, batch)

        def write() -> tuple[ManifestFile, bytes]:
            content, rows = writer.manifest(batch), pc.sum(batch.records).as_py()
            digest = sha256(content).hexdigest()[:32]
            summaries = writer.summaries(batch.files)
            return ManifestFile(digest, len(content), len(batch), rows, summaries), content

        return await threads.compute(write)

    def _writer(self, snapshot: EngineSnapshot, kind: str) -> ManifestWriter:
        folder = f"{self._location(snapshot)}/data/"
        return ManifestWriter(iceberg_schema(snapshot.configuration), folder, kind == "b")


def _no_such_object() -> NotFound:
    return NotFound("This table has no such object, or no longer. Load the table again.")
