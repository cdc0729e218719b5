"""Folders in a cloud's object store, all read through obstore."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

import obstore
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from obstore.store import ObjectStore

from sharing_server.errors import FileChanged, Unavailable
from sharing_server.storage.bucket import Bucket, refused
from sharing_server.storage.folder import DirectoryKeys, FileInfo, UrlSigner, signing_time
from sharing_server.storage.location import Location

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta

_LISTING_PAGE = 1000
_PART_BYTES = 8 << 20


class Connection:
    """One bucket under one `storage` entry. It signs in on first use."""

    def __init__(self, sign_in: Callable[[], Bucket], is_proxied: bool) -> None:
        self.is_proxied = is_proxied
        self._sign_in = sign_in
        self._opened: tuple[Bucket, ObjectStore] | None = None
        self._opening = asyncio.Lock()

    async def bucket(self) -> Bucket:
        return (await self._open())[0]

    async def store(self) -> ObjectStore:
        return (await self._open())[1]

    async def _open(self) -> tuple[Bucket, ObjectStore]:
        async with self._opening:
            if self._opened is None:
                bucket = await asyncio.to_thread(self._sign_in)
                self._opened = bucket, await asyncio.to_thread(bucket.new_store)
            return self._opened


class CloudFolder:
    def __init__(self, location: Location, connection: Connection) -> None:
        self.location = location
        self._connection = connection

    async def stat(self, name: str) -> FileInfo | None:
        store = await self._connection.store()
        with self._explained():
            try:
                return self._describe(await obstore.head_async(store, self.location.prefix + name))
            except FileNotFoundError:
                return None

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        store = await self._connection.store()
        prefix = f"{self.location.prefix}{directory}/"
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
                if names[-1] >= before:  # All three clouds list in order.
                    break
        return found

    async def exists(self) -> bool:
        store = await self._connection.store()
        with self._explained():
            async for _page in obstore.list(store, self.location.prefix, chunk_size=1):
                return True
        return False

    async def subfolders(self) -> list[str]:
        store = await self._connection.store()
        with self._explained():
            listing = await obstore.list_with_delimiter_async(store, self.location.path or None)
        return [path.rpartition("/")[2] for path in listing["common_prefixes"]]

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        store = await self._connection.store()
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
        if self._connection.is_proxied:
            return None
        bucket, now = await self._connection.bucket(), signing_time(time.time(), lifetime_seconds)
        return await asyncio.to_thread(bucket.signer, self.location.prefix, now, lifetime_seconds)

    async def directory_keys(self, seconds: int) -> DirectoryKeys:
        bucket = await self._connection.bucket()
        return await asyncio.to_thread(bucket.directory_keys, self.location.path, seconds)

    async def upload(self, name: str, content: BinaryIO) -> None:
        store, path = await self._connection.store(), self.location.prefix + name
        with self._explained():
            await obstore.put_async(store, path, content, chunk_size=_PART_BYTES, max_concurrency=4)

    async def create(self, name: str, content: BinaryIO) -> None:
        store, path = await self._connection.store(), self.location.prefix + name
        with self._explained(), suppress(AlreadyExistsError):
            await obstore.put_async(store, path, content, mode="create")

    async def delete(self, name: str) -> None:
        store = await self._connection.store()
        with self._explained(), suppress(FileNotFoundError):
            await obstore.delete_async(store, self.location.prefix + name)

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
            # A refused listing or sign-in has no class of its own; its cause is only in the text.
            if re.search(r"status code: 4(?!08|29)\d\d|BrokenTable", cause) or isinstance(
                error, PermissionDeniedError | UnauthenticatedError | ValueError
            ):
                raise refused(detail) from None
            raise Unavailable("The table's storage failed. Try again.", detail=detail) from None
