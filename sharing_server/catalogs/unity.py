"""A client of Unity Catalog: its Delta API, and its older API for the list of tables."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from sharing_server import threads
from sharing_server.catalogs.oauth import CatalogTokens
from sharing_server.config.storage import CatalogSettings
from sharing_server.config.values import decoded_uri
from sharing_server.errors import BrokenTable, Unavailable
from sharing_server.storage.bucket import VendedCredentials
from sharing_server.storage.location import Location

_API = "/api/2.1/unity-catalog"
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_IDLE_SECONDS = 30


@dataclass(frozen=True)
class CatalogEntry:
    """What the catalog knows of a table at one moment."""

    id: str
    location: Location
    latest: int | None
    """The latest ratified version. None for an external table, whose log is the whole truth."""
    staged: Mapping[int, str]
    """The file names of ratified commits that may not be published yet."""


class UnityCatalog:
    """One Unity Catalog server."""

    def __init__(self, settings: CatalogSettings) -> None:
        assert settings.url
        self.settings, self._url = settings, settings.url
        self._session: aiohttp.ClientSession | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._was_used = False
        self._tokens = CatalogTokens(settings.oauth) if settings.oauth else None

    async def load(self, table: str) -> CatalogEntry:
        """Fetches the catalog's entry for `catalog.schema.table`."""
        reply = await self._get(_table_route(table))
        with self._understood():
            staged = {int(c["version"]): c["file-name"] for c in reply.get("commits") or ()}
            for name in staged.values():
                if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
                    raise ValueError(f"{name!r} is not the name of a staged commit")
            about, latest = reply["metadata"], reply.get("latest-table-version")
            latest = None if latest is None else int(latest)
            return CatalogEntry(about["table-uuid"], _location(about["location"]), latest, staged)

    async def location_of(self, table: str) -> Location:
        return (await self.load(table)).location

    async def credentials(self, table: str, location: Location) -> VendedCredentials | None:
        """Fetches credentials for a table's storage. None if it has none, as for a local folder."""
        reply = await self._get(f"{_table_route(table)}/credentials", operation="READ")
        with self._understood():
            offers = {_location(each["prefix"]): each for each in reply["storage-credentials"]}
            fitting = [prefix for prefix in offers if prefix.contains(location)]
            if not fitting or location.is_local:
                return None
            offer = offers[max(fitting, key=lambda prefix: len(prefix.path))]
            values = {key: value for key, value in (offer["config"] or {}).items() if value}
            ms = offer.get("expiration-time-ms")
            expires = datetime.fromtimestamp(ms / 1000, UTC) if ms else None
            return VendedCredentials(values, expires) if values else None

    async def tables(self, schema: str) -> dict[str, Location]:
        """Lists the Delta tables of `catalog.schema`, by full name."""
        catalog, _, name = schema.partition(".")
        found, page = {}, {"catalog_name": catalog, "schema_name": name}
        while True:
            reply = await self._get("/tables", **page)
            with self._understood():
                for table in reply.get("tables") or ():
                    if table.get("data_source_format") == "DELTA" and table.get("storage_location"):
                        found[f"{schema}.{table['name']}"] = _location(table["storage_location"])
                if not reply.get("next_page_token"):
                    return found
                page["page_token"] = reply["next_page_token"]

    async def _get(self, route: str, **query: str) -> Any:
        url = URL(self._url.removesuffix(_API) + _API + route, encoded=True)
        try:
            async with self._request(url.with_query(query)) as reply:
                if reply.status == 200:
                    return await reply.json(content_type=None)
                status, detail = reply.status, f"{url}: {reply.status} {await reply.text():.300}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            status, detail = 503, f"{url}: {type(error).__name__}: {error}"
        if status >= 500 or status in (408, 429):
            raise Unavailable("The table's catalog is not answering. Try again.", detail=detail)
        raise BrokenTable(
            "The table's catalog does not have it, or refused the server. "
            "The provider must check the table's name and the catalog's token.",
            detail=detail,
        )

    @asynccontextmanager
    async def _request(self, url: URL) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._session is None:
            self._session = aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True)
            self._keeper = threads.start_shared(self._keep_while_used(self._session))
        self._was_used = True
        session, tokens = self._session, self._tokens
        if tokens is None:
            fixed = self.settings.token
            reply = await _get_as(session, url, fixed.get_secret_value() if fixed else None)
        else:
            token = await tokens.get(session)
            reply = await _get_as(session, url, token)
            if reply.status == 401:  # Revoked, or expired early.
                reply.release()
                tokens.discard(token)
                reply = await _get_as(session, url, await tokens.get(session))
        async with reply:
            yield reply

    async def _keep_while_used(self, session: aiohttp.ClientSession) -> None:
        """Closes the session once it is idle, so that nobody has to close a catalog."""
        async with session:
            while self._was_used:
                self._was_used = False
                await asyncio.sleep(_IDLE_SECONDS)
            self._session = None

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise BrokenTable(
                "The table's catalog gave an answer that is not of the Unity Catalog Delta API. "
                "The provider must check the catalog's url.",
                detail=f"{self._url}: {error!r}",
            ) from None


async def _get_as(
    session: aiohttp.ClientSession, url: URL, token: str | None
) -> aiohttp.ClientResponse:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return await session.get(url, headers=headers, allow_redirects=False)


def _table_route(table: str) -> str:
    if table.count(".") < 2:  # It was stored while the catalog of this name was an Iceberg one.
        raise BrokenTable("This table's location must be like catalog://NAME/catalog.schema.table.")
    names = (quote(name, safe="") for name in table.split(".", 2))
    return "/delta/v1/catalogs/{}/schemas/{}/tables/{}".format(*names)


def _location(url: str) -> Location:
    """Reads a catalog's location, which is a percent-encoded URI."""
    return Location.parse(re.sub(r"^dbfs:/+", "dbfs:///", decoded_uri(url)))
