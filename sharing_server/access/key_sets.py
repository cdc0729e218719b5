"""An identity provider's public keys (RFC 7517), kept in step with its rotations."""

import asyncio
import logging
import math
import time
from typing import Any

import aiohttp
import jwt

from sharing_server import threads
from sharing_server.concurrency import shielded
from sharing_server.config.issuers import trusted_url
from sharing_server.errors import Unavailable

logger = logging.getLogger(__name__)

_FRESH_SECONDS = 300
_USABLE_SECONDS = 3600
_SHORTEST_REST_SECONDS = 2
_TIMEOUT = aiohttp.ClientTimeout(total=5)


class KeySet:
    """The cached signing keys of one identity provider."""

    def __init__(self, issuer: str, url: str | None) -> None:
        self._issuer = issuer
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: object) -> list[jwt.PyJWK]:
        """Gives the keys that may have signed a token. Made-up ids cannot flood the provider."""
        now = time.monotonic()
        can_answer = self._matching(key_id) and now < self._fetched + _USABLE_SECONDS
        is_due = not can_answer or now > self._fetched + _FRESH_SECONDS
        if is_due and self._fetching is None and now > self._tried + _SHORTEST_REST_SECONDS:
            self._fetching = threads.start_shared(self._fetch())
        if self._fetching and not can_answer:
            await shielded(self._fetching)
        if time.monotonic() > self._fetched + _USABLE_SECONDS:
            raise Unavailable("The server cannot get the identity provider's keys. Try again.")
        return self._matching(key_id)

    def _matching(self, key_id: object) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _fetch(self) -> None:
        try:
            async with aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session:
                url = self._url or await self._discover(session)
                listed = (await _json(session, url))["keys"]
            keys = jwt.PyJWKSet(listed).keys if listed else []
            self._keys = [key for key in keys if key.public_key_use in (None, "sig")]
            self._fetched = time.monotonic()
        except (
            aiohttp.ClientError,
            TimeoutError,
            jwt.PyJWTError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            logger.warning("Cannot get the keys of %s: %r", self._issuer, error)
        finally:
            self._tried, self._fetching = time.monotonic(), None

    async def _discover(self, session: aiohttp.ClientSession) -> str:
        url = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
        return trusted_url((await _json(session, url))["jwks_uri"])


async def _json(session: aiohttp.ClientSession, url: str) -> Any:
    async with session.get(url, raise_for_status=True, allow_redirects=False) as response:
        return await response.json(content_type=None)
