"""Gets and keeps a bearer token for a recipient's store."""

import asyncio
import re
import time
from collections.abc import Callable
from urllib.parse import urlencode

import orjson

from sharing_server.errors import PushFailed
from sharing_server.push.client import GuardedClient

_LIFE_SECONDS = 1800
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class BearerTokens:
    """The tokens of one OAuth endpoint, which is reached through the guard like the store."""

    def __init__(self, client: GuardedClient, url: str, form: Callable[[], dict[str, str]]) -> None:
        self._client, self._url, self._form = client, url, form
        self._token, self._renew_at = "", 0.0
        self._renewing = asyncio.Lock()

    async def header(self) -> dict[str, str]:
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                self._token = await self._new_token()
                self._renew_at = time.monotonic() + _LIFE_SECONDS
        return {"Authorization": f"Bearer {self._token}"}

    async def _new_token(self) -> str:
        body = urlencode(self._form()).encode()
        reply = await self._client.request(
            "POST", self._url, _FORM, body, seconds=20, most_bytes=65_536
        )
        try:
            if re.fullmatch(r"[!-~]+", token := orjson.loads(reply.body)["access_token"]):
                return str(token)
        except (ValueError, LookupError, TypeError):
            pass
        raise PushFailed(f"Signing in to the store was answered with {reply.status}, and no token.")
