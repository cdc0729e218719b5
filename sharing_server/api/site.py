"""Everything that follows from one set of settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from aiohttp import web

from sharing_server.access.directory import Directory
from sharing_server.access.recipient import Recipient
from sharing_server.access.shares import Share, shares_of
from sharing_server.config.settings import Settings
from sharing_server.delta.tables import Tables
from sharing_server.storage.stores import Stores
from sharing_server.tokens.keyring import Keyring


@dataclass(frozen=True)
class Site:
    settings: Settings
    tables: Tables
    keyring: Keyring
    shares: dict[str, Share]
    directory: Directory

    @classmethod
    def build(cls, settings: Settings, keyring: Keyring | None = None) -> Self:
        tables = Tables(Stores(settings.storage), settings.cache_bytes)
        shares = shares_of(settings, tables.stores)
        keyring = keyring or Keyring.from_settings(settings)
        return cls(settings, tables, keyring, shares, Directory(settings, shares))

    def warnings(self) -> Iterator[str]:
        if not len(self.directory):
            yield (
                "No credentials are configured, so every request is refused. "
                "Set authorization.bearerToken, or allowAnonymous: true."
            )
        if self.settings.allow_anonymous:
            yield "allowAnonymous is set: whoever can reach this server can read every share."


SITE = web.AppKey("site", Site)


def site_of(request: web.Request) -> Site:
    return request.app[SITE]


def recipient_of(request: web.Request) -> Recipient:
    return site_of(request).directory.authenticate(request.headers.get("Authorization", ""))
