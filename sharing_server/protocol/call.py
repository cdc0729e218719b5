"""One request about one table: who asks, and what it takes to answer."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sharing_server.access.allowances import Allowance
from sharing_server.access.recipient import Grant
from sharing_server.config.settings import Settings
from sharing_server.delta.commit_times import moment_of
from sharing_server.delta.keys import foreign_prefix
from sharing_server.delta.table import Head, Table
from sharing_server.delta.tables import Tables
from sharing_server.errors import DamagedLog, InvalidRequest, Unsupported
from sharing_server.protocol.client import Client, Format
from sharing_server.protocol.file_lines import FileLines
from sharing_server.protocol.id_order import IdOrder
from sharing_server.protocol.query import At, Paging
from sharing_server.protocol.served_urls import ServedUrlSigner
from sharing_server.protocol.table_urls import TableUrls
from sharing_server.rewrite.rewriter import Rewriter
from sharing_server.storage.folder import Folder, UrlSigner, signing_time
from sharing_server.tokens.keyring import Keyring


@dataclass(frozen=True)
class Reply:
    """Everything that could be refused has been checked. Only encoding is left, and may block."""

    format: Format
    first_version: int
    last_version: int
    chunks: Iterator[bytes]
    files: FileLines | None = None


@dataclass(frozen=True)
class Call:
    settings: Settings
    tables: Tables
    rewriter: Rewriter | None
    keyring: Keyring
    grant: Grant
    allowance: Allowance
    client: Client
    endpoint: str
    """Where the recipient reaches this server."""

    @property
    def table(self) -> Table:
        return self.tables.at(self.grant.table.location)

    async def head(self, *mentioned: At | None) -> Head:
        """The latest version. It may be stale only if the request names nothing beyond it,
        so that no replica refuses a version that another has announced."""
        staleness = self.settings.staleness_seconds
        if any(isinstance(at, datetime) for at in mentioned):
            staleness = 0
        try:
            head = await self.table.head(staleness)
            if staleness and any(isinstance(at, int) and at > head.version for at in mentioned):
                head = await self.table.head()
        except DamagedLog:
            if (earlier := await self._before_damage(mentioned)) is None:
                raise
            head = earlier
        self.grant.policy.require_version(head.version)
        return head

    async def _before_damage(self, mentioned: Sequence[At | None]) -> Head | None:
        """The last readable version, if the request needs nothing after it."""
        points = [at for at in mentioned if at is not None]
        if not points or len(points) < len(mentioned):
            return None
        if (head := await self.table.last_readable()) is None:
            return None
        # A redaction names columns as the latest version does, which may have renamed them.
        may_be_renamed = head.definition.mapped or head.log.listing.latest != head.version + 1
        if self.grant.policy.redaction and may_be_renamed:
            return None
        committed = moment_of(await head.times.of(head.version))
        is_beyond = (at > head.version if isinstance(at, int) else at > committed for at in points)
        return None if any(is_beyond) else head

    async def history(self, head: Head, first: int, last: int) -> Head:
        """The head, ready to read a range of versions that the recipient may see."""
        if max(first, last) > head.version:
            raise InvalidRequest(
                f"Version {max(first, last)} does not exist yet; the latest is {head.version}."
            )
        if last < first:
            raise InvalidRequest(f"The range ends at version {last}, before its start at {first}.")
        self.grant.policy.require_version(first)
        return await self.table.history(head, first, last)

    async def whole_history(self, head: Head) -> Head:
        """The head, ready to look up a moment."""
        return await self.table.history(head, 0, head.version)

    def id_order(self, format: Format) -> IdOrder:
        return IdOrder(self.client.id_algorithm(format))

    def folders(self, head: Head) -> list[Folder]:
        """The table's own, and then its auxiliary ones."""
        others = map(self.tables.stores.folder, self.grant.policy.auxiliary_locations)
        return [head.log.folder, *others]

    def require_url_access(self) -> None:
        if "url" not in self.grant.table.options.access_modes:
            raise Unsupported(
                "This table is shared by directory only. Use a client that reads with "
                "temporary-table-credentials, or ask the provider to add url to its accessModes."
            )

    async def file_lines(self, head: Head, format: Format, *, with_copies: bool) -> FileLines:
        """To be called last, so that no waiting eats into the life of the URLs."""
        folders = self.folders(head)
        if self.rewriter and with_copies:
            folders.append(self.tables.stores.folder(self.rewriter.location))
        own, *others = [await self._signer(*each) for each in enumerate(folders)]
        prefixes = (foreign_prefix(folder.location) for folder in folders[1:])
        urls = TableUrls(own, dict(zip(prefixes, others, strict=True)))
        return FileLines(format, self.id_order(format), urls)

    def page_size(self, paging: Paging) -> int | None:
        """Only a client that sent maxFiles looks for a next page."""
        return paging.max_files and min(paging.max_files, self.settings.query_table_page_size_limit)

    def seal_page_token(self, query: object, claims: dict[str, Any]) -> str:
        seconds = self.settings.query_table_page_token_ttl_ms / 1000
        return self.keyring.seal("page token", self._page_binding(query), claims, seconds)

    def open_page_token(self, query: object, token: str) -> dict[str, Any]:
        return self.keyring.open("page token", self._page_binding(query), token)

    def _page_binding(self, query: object) -> str:
        # A token holds an id, which means something only under the same format and scheme.
        client = self.client
        return f"{self.grant.binding}{sorted(client.formats)}{client.file_id_scheme}{query!r}"

    async def _signer(self, root: int, folder: Folder) -> UrlSigner:
        lifetime = self.settings.pre_signed_url_timeout_seconds
        expires = signing_time(time.time(), lifetime) + lifetime
        return await folder.signer(lifetime) or ServedUrlSigner(
            self.keyring, self.grant, root, self.endpoint, expires
        )


def require_same_table(token_id: str, current_id: str) -> None:
    if token_id != current_id:
        raise InvalidRequest("The table has been replaced since the token was issued. Start again.")
