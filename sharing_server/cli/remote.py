"""Calls a running server's admin API, for the commands that take `--server`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from sharing_server.admin.views.paging import MOST_RESULTS
from sharing_server.api.admin.operations import ROOT
from sharing_server.api.server import run
from sharing_server.config.document import Document
from sharing_server.errors import ConfigError

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)


@dataclass(frozen=True)
class AdminClient:
    """A server's admin port, and a token for it."""

    url: str
    token: str

    @classmethod
    def at(cls, url: str, token: str) -> Self:
        """Makes a client from the URL of an admin port, with or without the API's path."""
        return cls(url.rstrip("/").removesuffix(ROOT), token)

    def call(
        self,
        method: str,
        *path: str,
        body: Document | None = None,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Sends one request, and gives the reply's JSON, or its bytes if it is CSV."""
        route = "/".join(quote(part, safe="") for part in path)
        url = URL(f"{self.url}{ROOT}/{route}", encoded=True)
        url = url.with_query({key: str(value) for key, value in (query or {}).items()})
        return run(self._send(method, url, body, {**(headers or {})}))

    def items(self, listing: str, query: Mapping[str, object] | None = None) -> Iterator[Document]:
        """Yields the items of all pages of a listing."""
        token = ""
        while token is not None:
            paging = {"maxResults": MOST_RESULTS, "pageToken": token}
            page = self.call("GET", listing, query={**(query or {}), **paging})
            yield from page["items"]
            token = page["nextPageToken"]

    async def _send(self, method: str, url: URL, body: object, headers: dict[str, str]) -> Any:
        headers["Authorization"] = f"Bearer {self.token}"
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
                session.request(
                    method, url, json=body, headers=headers, allow_redirects=False
                ) as reply,
            ):
                content = await reply.read()
            if reply.status == 204 or (reply.status == 200 and reply.content_type == "text/csv"):
                return content
            answer = orjson.loads(content)
            if reply.status >= 300:
                raise ConfigError(answer["message"])
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ConfigError(f"cannot reach {self.url}: {str(error) or 'timeout'}") from None
        except (ValueError, LookupError, TypeError):
            raise ConfigError(f"{self.url} does not answer as a server's admin port does") from None
        return answer
