"""The one way in which push makes a request. It connects only to addresses that are allowed.

The check is made as each socket is opened, on the very address that it is for, so no answer of DNS
can come between the two. No redirect is followed, and the environment gives no proxy or password.
"""

import errno
import os
import socket
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from sharing_server import threads
from sharing_server.config.values import Network
from sharing_server.errors import PushFailed
from sharing_server.push.addresses import is_allowed, is_public
from sharing_server.push.faults import NoAnswer

_CONNECT_SECONDS = 10
_NUMERIC = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV


class AddressRefused(PushFailed):
    """A host has no address that push may reach."""

    def __init__(self, host: str, address: str) -> None:
        message = f"{host} is not at a public address, and the provider has not allowed it."
        remedy = f"to allow it, add {address} to outbound.allowedNetworks"
        if is_public(address):
            message, remedy = f"Rows go to {host} only by https.", f"{remedy}, for plain HTTP"
        super().__init__(message, detail=remedy)


@dataclass(frozen=True)
class HttpReply:
    """What a receiver or a store has answered."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def is_ok(self) -> bool:
        return 200 <= self.status < 300


class _NotAllowed(OSError):
    def __init__(self, address: str) -> None:
        super().__init__(errno.EACCES, "the address is not allowed")
        self.address = address


class _Resolver(AbstractResolver):
    """Looks names up on threads of which a recipient has only a share, as a lookup can hang."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        return [
            ResolveResult(
                hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=_NUMERIC
            )
            for kind, _, proto, _, at in await threads.LOOKUPS.run(look_up)
        ]

    async def close(self) -> None:
        pass


class GuardedClient:
    """An HTTP client for one run of one webhook or destination."""

    def __init__(self, allowed: Sequence[Network], *, reaches_public: bool = True) -> None:
        self._allowed, self._reaches_public = allowed, reaches_public
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=_Resolver(), socket_factory=self._socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "sharing-server", "Accept-Encoding": "identity"},
            auto_decompress=False,
            trust_env=False,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterable[bytes] | None = None,
        *,
        seconds: float,
        most_bytes: int,
    ) -> HttpReply:
        """Makes a request to a URL that is percent-encoded, and reads the start of the reply.

        A failure names only the host, since the rest of a URL may hold a secret.
        """
        host, timeout = "its URL", aiohttp.ClientTimeout(seconds, connect=_CONNECT_SECONDS)
        try:
            address = URL(url, encoded=True)
            host = address.raw_host or host
            async with self._session.request(
                method, address, headers=headers, data=body, timeout=timeout, allow_redirects=False
            ) as reply:
                content = bytearray()
                while len(content) < most_bytes and (chunk := await reply.content.readany()):
                    content += chunk
                return HttpReply(reply.status, reply.headers, bytes(content))
        except TimeoutError:
            raise NoAnswer(f"{host} did not answer in time.") from None
        except aiohttp.ClientConnectorError as error:
            raise _not_connected(host, error) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise NoAnswer(f"The request to {host} failed ({type(error).__name__}).") from None

    def _socket(self, info: tuple[int, int, int, str, tuple[Any, ...]]) -> socket.socket:
        family, kind, protocol, _, (address, *_) = info
        try:
            is_open = is_allowed(address, self._allowed) or (
                self._reaches_public and is_public(address)
            )
        except ValueError:  # A spelling such as 127.1, which the system would still connect to.
            raise OSError(errno.EINVAL, "that is no address") from None
        if not is_open:
            raise _NotAllowed(address)
        return socket.socket(family, kind, protocol)


def _not_connected(host: str, error: aiohttp.ClientConnectorError) -> PushFailed:
    if isinstance(error, aiohttp.ClientSSLError):
        return PushFailed(f"{host} has no valid certificate, or does not speak TLS.")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return PushFailed(f"The name {host} was not found.")
    cause = error.os_error
    if isinstance(cause, _NotAllowed):
        return AddressRefused(host, cause.address)
    if cause.errno == errno.EACCES:  # Each of its several addresses was refused.
        return PushFailed(f"{host} has no address that the provider allows.")
    return PushFailed(f"Cannot connect to {host}: {os.strerror(cause.errno or errno.EIO)}.")
