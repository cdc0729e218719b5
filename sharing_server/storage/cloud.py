"""Folders in S3 and in stores that speak its API."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, cast
from urllib.parse import quote

import obstore
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import BrokenTable, FileChanged, Unavailable
from sharing_server.storage.aws import AwsBucket
from sharing_server.storage.folder import FileInfo, UrlSigner, signing_time
from sharing_server.storage.location import Location
from sharing_server.storage.sigv4 import S3Signer

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import S3Config, S3Credential

_LISTING_PAGE = 1000


class S3Connection:
    """One bucket under one `storage` entry. It signs in on first use."""

    def __init__(self, bucket: str, settings: StorageSettings) -> None:
        self.settings = settings
        self._name = bucket
        self._opened: tuple[AwsBucket, S3Store] | None = None
        self._opening = asyncio.Lock()

    async def open(self) -> tuple[AwsBucket, S3Store]:
        async with self._opening:
            if self._opened is None:
                self._opened = await asyncio.to_thread(self._open)
            return self._opened

    def _open(self) -> tuple[AwsBucket, S3Store]:
        bucket = AwsBucket(self._name, self.settings)

        def credential() -> "S3Credential":
            keys = bucket.keys()
            soon = datetime.now(UTC) + timedelta(minutes=10)
            return {
                "access_key_id": keys.access_key_id,
                "secret_access_key": keys.secret_access_key,
                "token": keys.token,
                "expires_at": keys.expires and min(keys.expires, soon),
            }

        return bucket, S3Store(
            self._name,
            region=bucket.region,
            # With this style obstore takes the endpoint to be the bucket's whole URL.
            endpoint=bucket.url,
            config=cast("S3Config", {"aws_endpoint_url_s3": bucket.url}),  # Or the variable wins.
            virtual_hosted_style_request=True,
            credential_provider=credential,
            client_options={
                "allow_http": True,
                "read_timeout": timedelta(seconds=20),
                "timeout": timedelta(minutes=10),
            },
            # obstore would retry for three minutes, long after the client has given up.
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
        )


class S3Folder:
    def __init__(self, location: Location, connection: S3Connection) -> None:
        self.location = location
        self._connection = connection

    async def stat(self, name: str) -> FileInfo | None:
        _, store = await self._connection.open()
        with self._explained():
            try:
                return self._describe(await obstore.head_async(store, self.location.prefix + name))
            except FileNotFoundError:
                return None

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        _, store = await self._connection.open()
        prefix = f"{self.location.prefix}{directory}/"
        # All but AWS's directory buckets list in order, so a listing can stop at its bound.
        ordered = not self.location.bucket.endswith("--x-s3")
        found = []
        with self._explained():
            pages = obstore.list(store, prefix, offset=prefix + after, chunk_size=_LISTING_PAGE)
            async for page in pages:
                names = [entry["path"].removeprefix(prefix) for entry in page]
                found += [
                    self._describe(entry)
                    for name, entry in zip(names, page, strict=True)
                    if after < name < before and "/" not in name
                ]
                if ordered and names[-1] >= before:
                    break
        return found

    async def exists(self) -> bool:
        _, store = await self._connection.open()
        with self._explained():
            async for _page in obstore.list(store, self.location.prefix, chunk_size=1):
                return True
        return False

    async def subfolders(self) -> list[str]:
        _, store = await self._connection.open()
        with self._explained():
            listing = await obstore.list_with_delimiter_async(store, self.location.path or None)
        return [path.rpartition("/")[2] for path in listing["common_prefixes"]]

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        _, store = await self._connection.open()
        end = file.size if end is None else end
        options: GetOptions = {} if (start, end) == (0, file.size) else {"range": (start, end)}
        with self._explained():
            try:
                path = self.location.prefix + file.name
                reply = await obstore.get_async(store, path, options=options)
                if file.is_same(self._describe(reply.meta)):
                    return bytes(await reply.bytes_async())
            except FileNotFoundError:
                pass
        raise FileChanged(str(self.location / file.name))

    async def signer(self, lifetime_seconds: int) -> UrlSigner | None:
        if self._connection.settings.proxy:
            return None
        bucket, _ = await self._connection.open()
        return S3Signer(
            f"{bucket.public_url}/{quote(self.location.prefix)}",
            bucket.region,
            await asyncio.to_thread(bucket.keys),
            signing_time(time.time(), lifetime_seconds),
            lifetime_seconds,
        )

    def _describe(self, entry: "ObjectMeta") -> FileInfo:
        return FileInfo(
            name=entry["path"].removeprefix(self.location.prefix),
            size=entry["size"],
            modified_ms=round(entry["last_modified"].timestamp() * 1_000_000) // 1000,
            tag=(entry["e_tag"] or "").strip('"'),
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            detail = f"{self.location}: {cause}"
            # A refused listing has no class of its own; its status is only in the text.
            refused = re.search(r"status code: 4(?!08|29)\d\d", cause)
            if refused or isinstance(
                error, PermissionDeniedError | UnauthenticatedError | ValueError
            ):
                raise BrokenTable(
                    "The table's storage refused the server. "
                    "The provider must check its location and credentials.",
                    detail=detail,
                ) from None
            raise Unavailable("The table's storage failed. Try again.", detail=detail) from None
