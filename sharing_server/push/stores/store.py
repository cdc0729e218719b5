"""A folder in a recipient's store, with the few requests that a delivery needs.

obstore cannot be told which addresses to keep away from, and it follows redirects and looks for
credentials by itself. So these requests are made here, in the XML API that each cloud has.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import BinaryIO, ClassVar, Protocol, Self
from xml.etree import ElementTree

from sharing_server import threads
from sharing_server.errors import PushFailed
from sharing_server.push.client import GuardedClient, HttpReply
from sharing_server.push.faults import NoAnswer
from sharing_server.storage.bucket import is_refusal

_PAUSES_SECONDS = (0.2, 1)
_PATIENCE_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 100_000
_CHUNK_BYTES = 256 << 10
_LARGEST_LISTING_BYTES = 8 << 20
_MOST_PAGES = 10_000
_REPLY_BYTES = 16_384
_NOTHING_SHA256 = sha256().hexdigest()


@dataclass(frozen=True)
class Upload:
    """The content of an object: some bytes, or a scratch file."""

    content: bytes | BinaryIO
    size: int
    sha256: str

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(content, len(content), sha256(content).hexdigest())

    def body(self) -> bytes | AsyncIterator[bytes]:
        return self.content if isinstance(self.content, bytes) else self._chunks(self.content)

    async def _chunks(self, file: BinaryIO) -> AsyncIterator[bytes]:
        for start in range(0, self.size, _CHUNK_BYTES):
            yield await threads.blocking(os.pread, file.fileno(), _CHUNK_BYTES, start)


class StoreApi(Protocol):
    """How one bucket is addressed and signed in to."""

    create_only: ClassVar[Mapping[str, str]]
    """The headers with which a write fails if the object exists."""

    async def request(
        self, method: str, path: str, query: Mapping[str, str], headers: dict[str, str], digest: str
    ) -> tuple[str, dict[str, str]]:
        """Gives a request's URL and all of its headers. `digest` is the SHA-256 of its body."""

    def listing_query(self, prefix: str, token: str | None) -> dict[str, str]: ...

    def learn_from(self, reply: HttpReply) -> bool:
        """Takes note of a refusal, and says whether the request may now succeed."""


@dataclass(frozen=True)
class DestinationStore:
    """A folder of a bucket. Names are relative to it, and not percent-encoded."""

    client: GuardedClient
    api: StoreApi
    prefix: str
    location: str
    """The folder's URL, as the recipient's own programs would name it."""

    def __truediv__(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}/", location=f"{self.location}/{name}")

    async def read(self, name: str, most_bytes: int = _REPLY_BYTES) -> bytes | None:
        """Gives an object, or at least so many of its first bytes. None if there is none."""
        reply = await self._request("GET", self.prefix + name, most_bytes=most_bytes)
        return None if reply.status == 404 else _accepted(reply, "a read").body

    async def create(self, name: str, upload: Upload) -> bool:
        """Writes an object, and gives False if there is one, be it from a try that seemed lost."""
        reply = await self._request("PUT", self.prefix + name, upload, self.api.create_only)
        if reply.status == 412 or _code_in(reply) == "BlobAlreadyExists":
            return False
        return _accepted(reply, "a write").is_ok

    async def replace(self, name: str, upload: Upload) -> None:
        _accepted(await self._request("PUT", self.prefix + name, upload), "a write")

    async def delete(self, name: str) -> None:
        if (reply := await self._request("DELETE", self.prefix + name)).status != 404:
            _accepted(reply, "a delete")

    async def names(self, start: str) -> AsyncIterator[str]:
        """Yields the names that start with some text, at any depth."""
        token = None
        for _ in range(_MOST_PAGES):
            query = self.api.listing_query(self.prefix + start, token)
            reply = await self._request("GET", "", query=query, most_bytes=_LARGEST_LISTING_BYTES)
            paths, token = await threads.compute(_listed, _accepted(reply, "a listing").body)
            for path in paths:
                if path.startswith(self.prefix + start):
                    yield path.removeprefix(self.prefix)
            if not token:
                return
        raise PushFailed("A listing of the store does not end.")

    async def _request(
        self,
        method: str,
        path: str,
        upload: Upload | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        query: Mapping[str, str] | None = None,
        most_bytes: int = _REPLY_BYTES,
    ) -> HttpReply:
        """Makes a request, and twice more after failures that may pass."""
        size, digest = (upload.size, upload.sha256) if upload else (0, _NOTHING_SHA256)
        seconds = _PATIENCE_SECONDS + (size + most_bytes) / _SLOWEST_BYTES_PER_SECOND
        own = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}

        async def once() -> HttpReply:
            given = {**(own if upload else {}), **(headers or {})}
            url, signed = await self.api.request(method, path, query or {}, given, digest)
            body = upload.body() if upload else None
            return await self.client.request(
                method, url, signed, body, seconds=seconds, most_bytes=most_bytes
            )

        for pause in _PAUSES_SECONDS:
            with suppress(NoAnswer):
                reply = await once()
                is_final = reply.status < 400 or is_refusal(reply.status)
                is_raced = _code_in(reply) == "ConditionalRequestConflict"
                if is_final and not is_raced and not self.api.learn_from(reply):
                    return reply
            await asyncio.sleep(pause)
        return await once()


def _accepted(reply: HttpReply, what: str) -> HttpReply:
    """Refuses a reply that is no success. It repeats only the code, as a body may quote a key."""
    if reply.is_ok:
        return reply
    answer = f"{reply.status} {_code_in(reply)}".strip()
    note = " No redirect is followed." if 300 <= reply.status < 400 else ""
    raise PushFailed(f"The store answered {answer} to {what}.{note}")


def _code_in(reply: HttpReply) -> str:
    found = None if reply.is_ok else re.search(rb"<Code>([A-Za-z]{1,60})</Code>", reply.body)
    return found[1].decode() if found else ""


def _listed(body: bytes) -> tuple[list[str], str | None]:
    """Reads a page of a listing, in S3's form or Azure's, and gives the token of the next."""
    try:
        root = ElementTree.fromstring(body.decode("utf-8-sig").replace("<!DOCTYPE", "<"))
    except (ElementTree.ParseError, ValueError):
        root = ElementTree.Element("")
    if not root.tag.endswith(("ListBucketResult", "EnumerationResults")):
        raise PushFailed("The store's answer to a listing is no listing. Check the endpoint.")
    names = [*root.iterfind("{*}Contents/{*}Key"), *root.iterfind("Blobs/Blob/Name")]
    token = root.findtext("{*}NextContinuationToken") or root.findtext("NextMarker")
    return [name.text or "" for name in names], token
