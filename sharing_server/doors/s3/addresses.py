"""Where the gateway's objects are. Its bucket is the first segment of the server's public path."""

from base64 import b32decode, b32encode
from dataclasses import dataclass
from typing import Self

from yarl import URL

from sharing_server.errors import NotFound
from sharing_server.shares.share import SharedTable

REGION = "us-east-1"
DELTA_FOLDER, ICEBERG_FOLDER = "s3", "s3-iceberg"
_BUCKET_OF_THE_ROOT = "/shared"


def base_path(endpoint: str) -> str:
    """Gives the path on this server under which the Delta and Iceberg folders are."""
    return endpoint or _BUCKET_OF_THE_ROOT


@dataclass(frozen=True)
class Addresses:
    """The gateway's addresses as a recipient sees them, through any proxy."""

    origin: str
    path: str
    """The path that holds the Delta and Iceberg folders. Its first segment is the bucket."""

    @classmethod
    def of(cls, public_endpoint: str, endpoint: str) -> Self:
        before = URL(public_endpoint.removesuffix(endpoint) if endpoint else public_endpoint)
        return cls(str(before.origin()), before.raw_path.rstrip("/") + base_path(endpoint))

    @property
    def bucket(self) -> str:
        return self.path.split("/")[1]

    @property
    def delta_root(self) -> str:
        return f"s3:/{self.path}/{DELTA_FOLDER}"

    @property
    def delta_prefix(self) -> str:
        """What the keys of Delta tables start with."""
        return f"{self.path}/{DELTA_FOLDER}/".split("/", 2)[2]

    def iceberg_root(self, table: SharedTable) -> str:
        """Gives the S3 URL of a table's Iceberg folder.

        It is in plain ASCII, as some engines cannot cope with anything else.
        """
        names = "/".join((table.share, table.schema, table.name)).lower()
        folder = b32encode(names.encode()).decode().rstrip("=").lower()
        return f"s3:/{self.path}/{ICEBERG_FOLDER}/{folder}"


def names_in(folder: str) -> tuple[str, str, str]:
    """Gives the share, schema and table of an `iceberg_root`'s last segment."""
    try:
        text = b32decode(folder + "=" * (-len(folder) % 8), casefold=True).decode()
        share, schema, table = text.split("/")
    except ValueError:
        raise NotFound("There is no such key.") from None
    return share, schema, table
