"""Picks the store, and the `storage` entry, that a location belongs to."""

from collections.abc import Callable, Sequence
from functools import partial

from sharing_server.config.storage import StorageSettings
from sharing_server.config.values import STORE_KINDS
from sharing_server.errors import UnsupportedTable
from sharing_server.storage.aws.bucket import AwsBucket
from sharing_server.storage.azure.container import AzureContainer
from sharing_server.storage.bucket import Bucket, VendedCredentials
from sharing_server.storage.cloud import BucketConnection, CloudFolder
from sharing_server.storage.folder import StoredFolder
from sharing_server.storage.gcs.bucket import GcsBucket
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.location import Location

_BUCKETS: dict[str, Callable[[str, StorageSettings, VendedCredentials | None], Bucket]] = {
    "s3": AwsBucket,
    "azure": AzureContainer,
    "gcs": GcsBucket,
}


class Stores:
    """Opens folders, and keeps one connection for each bucket and `storage` entry."""

    def __init__(
        self, entries: Sequence[StorageSettings] = (), others: Sequence[StorageSettings] = ()
    ) -> None:
        """Takes the `storage` entries, and for some kinds of store one for all other buckets."""
        self._others = {STORE_KINDS[each.prefix.partition(":")[0]]: each for each in others}
        self._entries = {Location.parse(entry.prefix): entry for entry in entries}
        self._connections: dict[Location, BucketConnection] = {}

    def folder(self, location: Location, vended: VendedCredentials | None = None) -> StoredFolder:
        """Opens the folder at a location. Vended credentials take the place of the server's own."""
        if location.is_local:
            return LocalFolder(location)
        if location.scheme == "dbfs":
            raise UnsupportedTable(
                "This table is at a dbfs:/ path, which only Databricks can resolve. The provider "
                "must name the cloud folder behind it, or move the table there."
            )
        if location.scheme not in STORE_KINDS:
            raise UnsupportedTable(f"This server cannot read {location.scheme}:// storage.")
        bucket = Location(location.scheme, location.bucket, "")
        matching = (prefix for prefix in self._entries if prefix.contains(location))
        prefix = max(matching, key=lambda prefix: len(prefix.path), default=bucket)
        if vended:
            return CloudFolder(location, self._connect(prefix, vended))
        if prefix not in self._connections:
            self._connections[prefix] = self._connect(prefix, None)
        return CloudFolder(location, self._connections[prefix])

    def _connect(self, prefix: Location, vended: VendedCredentials | None) -> BucketConnection:
        kind = STORE_KINDS[prefix.scheme]
        entry = self._entries.get(prefix) or self._others.get(kind)
        entry = entry or StorageSettings.model_construct(prefix=str(prefix))
        return BucketConnection(partial(_BUCKETS[kind], prefix.bucket, entry, vended), entry.proxy)
