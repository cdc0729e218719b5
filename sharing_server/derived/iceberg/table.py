"""Keeps a derived log in step with an Iceberg table: each check asks its catalog."""

import math
import time
from functools import partial

from sharing_server import threads
from sharing_server.catalogs.catalog_table import renewal_time
from sharing_server.catalogs.iceberg import IcebergCatalog, IcebergEntry
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.derived.foreign_table import ForeignTable
from sharing_server.derived.iceberg.catch_up import CatchUp
from sharing_server.derived.iceberg.metadata import TableMetadata
from sharing_server.derived.iceberg.source_files import SourceFiles, decoding_metadata
from sharing_server.derived.table import Head, LostRace
from sharing_server.storage.folder import Folder
from sharing_server.storage.location import Location

_BYTES_PER_SNAPSHOT = 3000


class IcebergSource(ForeignTable):
    """A table of an Iceberg catalog."""

    def __init__(self, tables: TableRegistry, location: Location, catalog: IcebergCatalog) -> None:
        super().__init__(tables, location)
        self._catalog = catalog
        self._entry: IcebergEntry | None = None
        self._renew_at = -math.inf

    @property
    def nbytes(self) -> int:
        snapshots = self._entry.metadata.get("snapshots") if self._entry else None
        return super().nbytes + _BYTES_PER_SNAPSHOT * len(snapshots or ())

    async def data_folder(self) -> Folder:
        if time.monotonic() > self._renew_at:
            self._use_storage_of(await self._loaded())
        return self._data

    async def source_version(self) -> str:
        return (await self._loaded()).version

    async def catch_up(self, head: Head | None) -> Head:
        entry = await self._loaded()
        if entry.location != self._data.location:
            self._use_storage_of(entry)
            raise LostRace
        return await self.updated(head, entry.version, partial(self._update, head, entry))

    async def _loaded(self) -> IcebergEntry:
        self._entry = await self._catalog.load(self.location.path, self._entry)
        return self._entry

    def _use_storage_of(self, entry: IcebergEntry) -> None:
        self.use_data_folder(self._catalog.folder(entry.location, entry.vended))
        self._renew_at = renewal_time(entry.vended)

    async def _update(self, head: Head | None, entry: IcebergEntry) -> Head:
        with decoding_metadata(entry.metadata_location):
            metadata = await threads.compute(TableMetadata, entry.metadata)
        # Format version 1 may get its uuid late.
        if head and not (
            head.sources["uuid"] in ("", metadata.uuid)
            and head.sources["location"] == str(entry.location)
        ):
            await self.start_over(head, "The catalog has another table under its name.")
            raise LostRace
        source = SourceFiles(self._catalog, self._data, entry.metadata["location"])
        return await CatchUp(self, source, metadata, head).run()
