"""Access tokens for a catalog, by OAuth client credentials (RFC 6749, section 4.4)."""

import asyncio
import time
from base64 import b64encode

import aiohttp

from sharing_server.config.storage import CatalogOAuth
from sharing_server.errors import BrokenTable, Unavailable
from sharing_server.storage.bucket import is_refusal

_USUAL_SECONDS = 300


class CatalogTokens:
    """Keeps one token, and renews it halfway through its life or once it has been refused."""

    def __init__(self, settings: CatalogOAuth) -> None:
        self._settings = settings
        self._token = ""
        self._renew_at = self._expires_at = 0.0
        self._renewing = asyncio.Lock()

    async def get(self, session: aiohttp.ClientSession) -> str:
        """Gives the current token, after renewing it if that is due."""
        async with self._renewing:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    self._token, seconds = await self._fetch(session)
                    self._expires_at = now + seconds
                except Unavailable:
                    if now >= self._expires_at:
                        raise
                self._renew_at = (now + self._expires_at) / 2
            return self._token

    def discard(self, token: str) -> None:
        """Has a refused token renewed at the next use, unless it has been replaced already."""
        if token == self._token:
            self._renew_at = self._expires_at = 0

    async def _fetch(self, session: aiohttp.ClientSession) -> tuple[str, float]:
        settings, url = self._settings, self._settings.token_endpoint
        client = ":".join(
            s.get_secret_value() for s in (settings.client_id, settings.client_secret)
        )
        headers = {"Authorization": f"Basic {b64encode(client.encode()).decode()}"}
        form = {"grant_type": "client_credentials"}
        if settings.scope:
            form["scope"] = settings.scope
        try:
            async with session.post(
                url, data=form, headers=headers, allow_redirects=False
            ) as reply:
                if reply.status == 200:
                    answer = await reply.json(content_type=None)
                    token = str(answer["access_token"])
                    return token, float(answer.get("expires_in", _USUAL_SECONDS))
                detail = f"{url}: {reply.status} {await reply.text():.300}"
                if is_refusal(reply.status):
                    raise BrokenTable(
                        "The server may not sign in to this table's catalog. "
                        "The provider must check the catalog's oauth settings.",
                        detail=detail,
                    )
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            detail = f"{url}: {type(error).__name__}: {error}"
        raise Unavailable("The server could not sign in to the catalog. Try again.", detail=detail)
