"""Picks the store, and the `storage` entry, that a location belongs to."""

from collections.abc import Sequence

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import Unsupported
from sharing_server.storage.folder import Folder
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.location import Location
from sharing_server.storage.s3 import S3Connection, S3Folder


class Stores:
    def __init__(self, entries: Sequence[StorageSettings] = ()) -> None:
        self._entries = {Location.parse(entry.prefix): entry for entry in entries}
        self._connections: dict[Location, S3Connection] = {}

    def folder(self, location: Location) -> Folder:
        if location.is_local:
            return LocalFolder(location)
        if location.scheme == "s3":
            return S3Folder(location, self._connection(location))
        raise Unsupported(
            f"This server cannot read {location.scheme}:// storage, only S3 and local folders."
        )

    def _connection(self, location: Location) -> S3Connection:
        bucket = Location(location.scheme, location.bucket, "")
        matching = (prefix for prefix in self._entries if prefix.contains(location))
        prefix = max(matching, key=lambda prefix: len(prefix.path), default=bucket)
        if prefix not in self._connections:
            entry = self._entries.get(prefix) or StorageSettings.model_construct(prefix=str(prefix))
            self._connections[prefix] = S3Connection(location.bucket, entry)
        return self._connections[prefix]
