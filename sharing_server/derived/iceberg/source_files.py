"""Finds the files that an Iceberg table's metadata names, within the places that it may name."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from sharing_server.catalogs.iceberg import IcebergCatalog, iceberg_location
from sharing_server.delta.actions.keys import encode_name, key_of, require_outside_logs
from sharing_server.errors import BrokenTable
from sharing_server.storage.folder import Folder, StoredFile
from sharing_server.storage.location import Location

_PLAIN_NAME = re.compile(r"[\w=~-][\w=~.-]*(/[\w=~-][\w=~.-]*)*", re.ASCII)


class SourceFiles:
    """The files of one table: those in its folder, and any in its catalog's `allowedLocations`."""

    def __init__(self, catalog: IcebergCatalog, folder: Folder, spelling: str) -> None:
        """Takes the table's folder, and its location as the metadata spells it."""
        self._catalog, self._folder = catalog, folder
        self.location = folder.location
        self._prefix = spelling.rstrip("/") + "/"

    async def find(self, url: str) -> StoredFile:
        place, folder = iceberg_location(url), self._folder
        if not folder.location.contains(place):
            folder = self._catalog.folder(place / "..")
        name = place.path.removeprefix(folder.location.prefix)
        require_outside_logs(folder.location, name)
        if (file := await folder.stat(name)) is None:
            raise BrokenTable(
                "A file of this Iceberg table is gone. The provider must restore it.", detail=url
            )
        return StoredFile(folder, file)

    async def read(self, url: str) -> bytes:
        folder, file = await self.find(url)
        return await folder.read(file)

    def logged_path(self, url: str) -> str:
        """Gives the one path by which the log names a data file."""
        name = url.removeprefix(self._prefix)
        if len(name) < len(url) and _PLAIN_NAME.fullmatch(name):
            return name
        place = iceberg_location(url)
        bucket = str(Location(place.scheme, place.bucket, "")) if not place.is_local else "file:///"
        return key_of(bucket + encode_name(place.path), self._folder.location)


@contextmanager
def decoding_metadata(url: str) -> Iterator[None]:
    """Turns whatever goes wrong while decoding a metadata file into an error that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, EOFError, OSError, zlib.error) as error:
        raise BrokenTable(
            "This Iceberg table's metadata is corrupt. The provider must restore it.",
            detail=f"{url}: {error!r:.200}",
        ) from None
