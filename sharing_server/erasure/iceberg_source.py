"""What a catalog says of an Iceberg table that bears on the search of its metadata files."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from sharing_server import threads
from sharing_server.catalogs.iceberg import IcebergCatalog, IcebergEntry, iceberg_location
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.derived.iceberg.manifests import Manifests
from sharing_server.derived.iceberg.metadata import TableMetadata
from sharing_server.derived.iceberg.source_files import SourceFiles, decoding_metadata
from sharing_server.erasure.folder_search import all_files
from sharing_server.storage.folder import StoredFile
from sharing_server.storage.location import Location


@dataclass(frozen=True)
class IcebergOriginal:
    """One table of an Iceberg catalog, as of its latest metadata."""

    tables: TableRegistry
    catalog: IcebergCatalog
    entry: IcebergEntry
    metadata: TableMetadata

    @classmethod
    async def at(cls, tables: TableRegistry, location: Location) -> Self | None:
        """Gives None for a table of any other kind."""
        catalog = tables.catalog(location) if location.is_in_catalog else None
        if not isinstance(catalog, IcebergCatalog):
            return None
        entry = await catalog.load(location.path)
        with decoding_metadata(entry.metadata_location):
            return cls(tables, catalog, entry, await threads.compute(TableMetadata, entry.metadata))

    def cut_lengths(self) -> set[int]:
        """Gives the lengths to which its properties cut bounds, and its specs partition values."""
        told = f"{self.entry.metadata.get('properties')} {self.metadata.specs}"
        return {int(digits) for digits in re.findall(r"(?i)truncate[(\[](\d{1,4})[)\]]", told)}

    async def current_texts(self) -> AsyncIterator[list[str]]:
        """Yields the current files' bounds and partition values, as far as they may be texts."""
        folder = self.catalog.folder(self.entry.location, self.entry.vended)
        files = SourceFiles(self.catalog, folder, self.entry.metadata["location"])
        manifests = Manifests(files, self.metadata, self.tables.cache)
        async for part in manifests.parts_of(await manifests.of(self.metadata.current.snapshot_id)):
            yield [
                value if isinstance(value, str) else value.decode(errors="replace")
                for _, file in part
                for key in ("lower_bounds", "upper_bounds", "partition")
                for value in (file.get(key) or {}).values()
                if isinstance(value, str | bytes)
            ]

    async def metadata_elsewhere(self) -> list[StoredFile]:
        """Lists the folders outside the table's own in which its manifest lists are."""
        lists = (each.get("manifest-list") for each in self.metadata.snapshots.values())
        places = {iceberg_location(url) / ".." for url in lists if url}
        outside = [place for place in places if not self.entry.location.contains(place)]
        return [file for place in outside for file in await all_files(self.catalog.folder(place))]
