"""Folders in a cloud's object store, all read through obstore."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import aiohttp
import obstore
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
)
from obstore.store import ObjectStore
from yarl import URL

from sharing_server import threads
from sharing_server.errors import BrokenTable, FileChanged, Unavailable
from sharing_server.storage.bucket import Bucket, is_refusal, refused
from sharing_server.storage.folder import DirectoryKeys, FileInfo, UrlSigner, signing_time
from sharing_server.storage.location import Location

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta

T = TypeVar("T")

_LISTING_PAGE = 1000
_ASKING_TIMEOUT = aiohttp.ClientTimeout(total=3)
_STREAMED_BYTES = 1 << 20
_PART_BYTES = 8 << 20


class BucketConnection:
    """One bucket under one `storage` entry. It signs in on first use."""

    def __init__(self, sign_in: Callable[[], Bucket], is_proxied: bool) -> None:
        self.is_proxied = is_proxied
        self._sign_in = sign_in
        self._opened: tuple[Bucket, ObjectStore] | None = None
        self._opening = asyncio.Lock()
        self._threads = threads.store_pool()

    async def call(self, blocking: Callable[[], T]) -> T:
        """Runs what may wait for credentials, on threads that no other store needs."""
        return await self._threads.run(blocking)

    async def bucket(self) -> Bucket:
        return (await self._open())[0]

    async def store(self) -> ObjectStore:
        return (await self._open())[1]

    async def is_refused(self, path: str, *, is_listing: bool) -> bool:
        """Whether the store refuses the server a path.

        It asks the store directly, after a failure whose HTTP status obstore has not passed on.
        """
        bucket = await self.bucket()
        try:
            url, headers = await self.call(lambda: bucket.signed_get(path, as_listing=is_listing))
            async with (
                aiohttp.ClientSession(timeout=_ASKING_TIMEOUT, trust_env=True) as session,
                session.get(URL(url, encoded=True), headers=headers) as reply,
            ):
                # A file may have gone meanwhile, but a listing's 404 is about the bucket.
                return is_refusal(reply.status) and (is_listing or reply.status != 404)
        except BrokenTable:
            return True
        except (Unavailable, aiohttp.ClientError, TimeoutError):
            return False

    async def _open(self) -> tuple[Bucket, ObjectStore]:
        async with self._opening:
            if self._opened is None:
                bucket = await self.call(self._sign_in)
                self._opened = bucket, await self.call(bucket.new_store)
            return self._opened


class CloudFolder:
    """A `StoredFolder` in an object store."""

    def __init__(self, location: Location, connection: BucketConnection) -> None:
        self.location = location
        self._connection = connection

    async def stat(self, name: str) -> FileInfo | None:
        store = await self._connection.store()
        async with self._reporting_store_failures(self.location.prefix + name, is_listing=False):
            try:
                return self._describe(await obstore.head_async(store, self.location.prefix + name))
            except FileNotFoundError:
                return None

    async def files(self, directory: str, after: str, before: str) -> list[FileInfo]:
        store = await self._connection.store()
        prefix = f"{self.location.prefix}{directory}/"
        found = []
        async with self._reporting_store_failures(prefix, is_listing=True):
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
        async with self._reporting_store_failures(self.location.prefix, is_listing=True):
            async for _page in obstore.list(store, self.location.prefix, chunk_size=1):
                return True
        return False

    async def subfolders(self) -> list[str]:
        store = await self._connection.store()
        async with self._reporting_store_failures(self.location.prefix, is_listing=True):
            listing = await obstore.list_with_delimiter_async(store, self.location.path or None)
        return [path.rpartition("/")[2] for path in listing["common_prefixes"]]

    def inside(self, name: str) -> "CloudFolder":
        return CloudFolder(self.location / name, self._connection)

    async def walk(self) -> AsyncGenerator[list[FileInfo], None]:
        store = await self._connection.store()
        async with self._reporting_store_failures(self.location.prefix, is_listing=True):
            async for page in obstore.list(store, self.location.prefix, chunk_size=_LISTING_PAGE):
                yield [self._describe(entry) for entry in page]

    async def read(self, file: FileInfo, start: int = 0, end: int | None = None) -> bytes:
        store = await self._connection.store()
        end = file.size if end is None else end
        options: GetOptions = {} if (start, end) == (0, file.size) else {"range": (start, end)}
        async with self._reporting_store_failures(
            self.location.prefix + file.name, is_listing=False
        ):
            try:
                path = self.location.prefix + file.name
                reply = await obstore.get_async(store, path, options=options)
                if file.is_same(self._describe(reply.meta)):
                    return bytes(await reply.bytes_async())
            except FileNotFoundError:
                pass
        raise FileChanged(str(self.location / file.name))

    async def stream(self, file: FileInfo, start: int, end: int) -> AsyncIterator[memoryview]:
        """Yields a range of a file, with one request for any length, and without a copy."""
        store, path = await self._connection.store(), self.location.prefix + file.name
        async with self._reporting_store_failures(path, is_listing=False):
            with suppress(FileNotFoundError):
                reply = await obstore.get_async(store, path, options={"range": (start, end)})
                if file.is_same(self._describe(reply.meta)):
                    async for chunk in reply.stream(min_chunk_size=_STREAMED_BYTES):
                        yield memoryview(chunk)
                    return
        raise FileChanged(str(self.location / file.name))

    async def signer(self, lifetime_seconds: int) -> UrlSigner | None:
        if self._connection.is_proxied:
            return None
        bucket, now = await self._connection.bucket(), signing_time(time.time(), lifetime_seconds)
        return await self._connection.call(
            lambda: bucket.signer(self.location.prefix, now, lifetime_seconds)
        )

    async def directory_keys(self, seconds: int) -> DirectoryKeys:
        bucket = await self._connection.bucket()
        return await self._connection.call(
            lambda: bucket.directory_keys(self.location.path, seconds)
        )

    async def upload(self, name: str, content: BinaryIO) -> None:
        store, path = await self._connection.store(), self.location.prefix + name
        async with self._reporting_store_failures(path, is_listing=True):
            await obstore.put_async(store, path, content, chunk_size=_PART_BYTES, max_concurrency=4)

    async def create(self, name: str, content: BinaryIO) -> None:
        store, path = await self._connection.store(), self.location.prefix + name
        async with self._reporting_store_failures(path, is_listing=True):
            with suppress(AlreadyExistsError):
                await obstore.put_async(store, path, content, mode="create")

    async def delete(self, name: str) -> None:
        store = await self._connection.store()
        async with self._reporting_store_failures(self.location.prefix, is_listing=True):
            with suppress(FileNotFoundError):
                await obstore.delete_async(store, self.location.prefix + name)

    def _describe(self, entry: "ObjectMeta") -> FileInfo:
        return FileInfo(
            name=entry["path"].removeprefix(self.location.prefix),
            size=entry["size"],
            modified_ms=round(entry["last_modified"].timestamp() * 1_000_000) // 1000,
            tag=(entry["e_tag"] or "").strip('"'),
        )

    @asynccontextmanager
    async def _reporting_store_failures(
        self, path: str, *, is_listing: bool
    ) -> AsyncIterator[None]:
        """Tells a store's refusal, which needs the provider, from a failure that may pass."""
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause, _, _ = str(error).partition("\n\n")  # Without the debugging dump.
            detail = f"{self.location}: {cause}"
            is_typed = isinstance(error, PermissionDeniedError | ValueError)
            if is_typed or await self._connection.is_refused(path, is_listing=is_listing):
                raise refused(detail) from None
            raise Unavailable("The table's storage failed. Try again.", detail=detail) from None
