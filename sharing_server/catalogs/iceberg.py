"""A client of an Iceberg catalog: where each table is, and how its storage may be reached."""

import asyncio
import gzip
import logging
import re
import threading
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import orjson
from cachetools import LRUCache

from sharing_server import threads
from sharing_server.concurrency import in_parallel
from sharing_server.config.storage import CatalogSettings, StorageSettings
from sharing_server.config.values import STORE_KINDS
from sharing_server.errors import BrokenTable, Unavailable, UnsupportedTable
from sharing_server.storage.bucket import VendedCredentials
from sharing_server.storage.folder import StoredFolder
from sharing_server.storage.location import Location
from sharing_server.storage.stores import Stores

if TYPE_CHECKING:
    from sharing_server.catalogs.iceberg_client import TablePointer

logger = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT_SECONDS = 30
_PARALLEL_LOADS = 4
_KNOWN_LOCATIONS = 10_000
_GZIP = b"\x1f\x8b"
_LONGEST_DETAIL = 300
_SILENT = "The table's catalog is not answering. Try again."
# For each store: the property without which there are no credentials, and that of their end.
_VENDED = {
    "s3": ("s3.access-key-id", "s3.session-token-expires-at-ms"),
    "azure": ("adls.sas-token.{account}", "adls.sas-token-expires-at-ms.{account}"),
    "gcs": ("gcs.oauth2.token", "gcs.oauth2.token-expires-at"),
}
_AS_IN_UNITY = {"azure": "azure.sas-token", "gcs": "gcs.oauth-token"}


@dataclass(frozen=True)
class IcebergEntry:
    """What the catalog knows of a table at one moment."""

    metadata_location: str
    metadata: Mapping[str, Any] = field(repr=False)
    """The table's metadata, as JSON (Iceberg specification, "Table Metadata")."""
    location: Location
    vended: VendedCredentials | None

    @property
    def version(self) -> str:
        """A text that changes with every commit."""
        stamp = (self.metadata.get(key) for key in ("last-updated-ms", "current-snapshot-id"))
        return " ".join([self.metadata_location, *map(str, stamp)])


class IcebergCatalog:
    """One entry of `catalogs` that has `iceberg`."""

    def __init__(self, settings: CatalogSettings, storage: tuple[StorageSettings, ...]) -> None:
        self.settings = settings
        self._stores = Stores(storage, settings.iceberg_storage)
        self._threads, self._connecting = threads.store_pool(), threading.Lock()
        self._catalog: Any = None
        self._locations: LRUCache[str, Location] = LRUCache(_KNOWN_LOCATIONS)
        """The location that each metadata file gives. Such a file never changes."""

    async def load(self, table: str, known: IcebergEntry | None = None) -> IcebergEntry:
        """Fetches the entry for `namespace.table`. A known one may spare reading its metadata."""
        return await self._entry(await self._pointer(table), known)

    async def location_of(self, table: str) -> Location:
        pointer = await self._pointer(table)
        if pointer.metadata or pointer.metadata_location not in self._locations:
            self._locations[pointer.metadata_location] = (await self._entry(pointer)).location
        return self._locations[pointer.metadata_location]

    async def tables(self, namespace: str) -> dict[str, Location]:
        """Lists the tables of a namespace by full name, but for those that cannot be opened."""

        async def located(name: str) -> Location | None:
            try:
                return await self.location_of(name)
            except BrokenTable as error:
                logger.warning("Passing over %s in %s: %s", name, self.settings.name, error)
                return None

        names = await self._table_names(namespace)
        places = await in_parallel(located, names, _PARALLEL_LOADS)
        return {name: place for name, place in zip(names, places, strict=True) if place}

    async def names_in(self, namespace: str) -> dict[str, bool]:
        """Tells for each full name in a namespace, or at the top, whether it is of a table."""
        parent = tuple(filter(None, namespace.split(".")))
        inner = await self._call(lambda _, catalog: catalog.list_namespaces(parent))
        tables = await self._table_names(namespace) if namespace else []
        return {".".join(parts): False for parts in inner} | dict.fromkeys(tables, True)

    async def _table_names(self, namespace: str) -> list[str]:
        listed = await self._call(lambda _, catalog: catalog.list_tables(namespace))
        return [f"{namespace}.{parts[-1]}" for parts in listed if not re.search("[./]", parts[-1])]

    def folder(self, location: Location, vended: VendedCredentials | None = None) -> StoredFolder:
        """Opens a folder under vended credentials, or within `allowedLocations`.

        Otherwise whoever can register a table could share any folder that this server can read.
        """
        places = map(Location.parse, self.settings.allowed_locations)
        if not (vended or any(place.resolved().contains(location.resolved()) for place in places)):
            raise BrokenTable(
                "The catalog gives no credentials for this table's storage. The provider must "
                "have it do so, or list the table's folder under the catalog's allowedLocations.",
                detail=str(location),
            )
        return self._stores.folder(location, vended)

    async def _pointer(self, table: str) -> "TablePointer":
        pointer: TablePointer = await self._call(lambda client, it: client.pointer_of(it, table))
        return pointer

    async def _entry(
        self, pointer: "TablePointer", known: IcebergEntry | None = None
    ) -> IcebergEntry:
        path, metadata = pointer.metadata_location, pointer.metadata
        if metadata is None and known and known.metadata_location == path:
            return known
        try:
            metadata = metadata or await self._read(iceberg_location(path))
            location = iceberg_location(metadata["location"])
            return IcebergEntry(path, metadata, location, _vended(pointer.config, location))
        except (ValueError, LookupError, TypeError, OSError, EOFError, zlib.error) as error:
            raise BrokenTable(
                "This Iceberg table's metadata is corrupt. The provider must restore it.",
                detail=f"{path}: {type(error).__name__}",
            ) from None

    async def _read(self, place: Location) -> Any:
        folder = self.folder(place / "..")
        if (file := await folder.stat(place.name)) is None:
            raise BrokenTable(
                "The catalog names a metadata file that does not exist. The provider must restore "
                "it.",
                detail=str(place),
            )
        text = await folder.read(file)
        return await threads.compute(
            lambda: orjson.loads(gzip.decompress(text) if text.startswith(_GZIP) else text)
        )

    async def _call(self, ask: Callable[[Any, Any], T]) -> T:
        """Calls a function of `iceberg_client` and the catalog, on this catalog's own threads."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._threads.run(lambda: self._asked(ask))
        except TimeoutError:
            detail = f"{self.settings.name}: no answer in {_TIMEOUT_SECONDS} seconds"
            raise Unavailable(_SILENT, detail=detail) from None

    def _asked(self, ask: Callable[[Any, Any], T]) -> T:
        try:
            client = import_module("sharing_server.catalogs.iceberg_client")
        except ImportError:
            raise UnsupportedTable(
                "This table is in an Iceberg catalog. The provider must run: "
                "pip install 'sharing-server[iceberg]'"
            ) from None
        catalog = None
        try:
            with self._connecting:
                if self._catalog is None:
                    properties = self.settings.iceberg_properties
                    self._catalog = client.connect(self.settings.name, properties)
                catalog = self._catalog
            return ask(client, catalog)
        except Exception as error:  # Each kind of catalog has its own library's errors.
            cause = self.settings.without_secrets(f"{type(error).__name__}: {error}")
            detail = f"{self.settings.name}: {cause:.{_LONGEST_DETAIL}}"
            is_misconfigured = catalog is None and type(error) is ValueError
            if is_misconfigured or isinstance(error, client.REFUSALS):
                raise BrokenTable(
                    "The table's catalog does not have it, or refused the server. The provider "
                    "must check the table's name and the catalog's properties.",
                    detail=detail,
                ) from None
            self._catalog = None  # A connection may be in any state.
            raise Unavailable(_SILENT, detail=detail) from None


def iceberg_location(url: str) -> Location:
    """Reads a location as Iceberg writes it: a URL or a path, and not percent-encoded."""
    return Location.parse(re.sub(r"^file:(//(localhost)?)?(?=/)", "", url))


def _vended(config: Mapping[str, str], location: Location) -> VendedCredentials | None:
    """Picks the credentials for a location out of the properties that a catalog has sent."""
    if (kind := STORE_KINDS.get(location.scheme)) is None:
        return None
    host = location.bucket.partition("@")[2]
    for account in (host, host.partition(".")[0]):
        key, end = (name.format(account=account) for name in _VENDED[kind])
        if config.get(key):
            values = {_AS_IN_UNITY[kind]: config[key]} if kind in _AS_IN_UNITY else config
            ms = config.get(end)
            return VendedCredentials(
                values, datetime.fromtimestamp(int(ms) / 1000, UTC) if ms else None
            )
    return None
