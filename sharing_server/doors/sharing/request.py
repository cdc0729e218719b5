"""One Delta Sharing request about one table, and the reply to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sharing_server.doors.sharing.client import Client, Format
from sharing_server.doors.sharing.file_lines import FileLines
from sharing_server.doors.sharing.query import FilePaging
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.results import Scan
from sharing_server.signing.table_urls import blank_urls, sign_urls
from sharing_server.telemetry.readings import Charge
from sharing_server.tokens.keyring import Keyring


@dataclass(frozen=True)
class Reply:
    """The lines of a reply, yet to be encoded. That may block, but can no longer be refused."""

    format: Format
    first_version: int
    last_version: int
    chunks: Iterator[bytes]
    files: FileLines | None = None
    is_asynchronous: bool = False
    is_range: bool = False
    charges: Callable[[], Sequence[Charge]] = tuple
    """A function that gives what the reply is billed for, once all of its lines are made."""


@dataclass(frozen=True)
class TableRequest:
    """A request about one table: its grant, its client, and the keyring that seals its tokens."""

    granted: GrantedTable
    client: Client
    keyring: Keyring
    endpoint: str
    """Where the recipient reaches this server."""
    query_key: str | None = None
    """What a query has in common with its retries and its polls, if it can have any."""

    async def encoder(self, scan: Scan) -> FileLines:
        """Gives the encoder of a scan's files, in the format that they call for."""
        if self.client.wants_urls:
            urls = await sign_urls(self.granted, scan, self.keyring, self.endpoint)
        else:
            urls = blank_urls(scan)
        return FileLines(self.client.format_for(scan.requirements), scan.ids, urls)

    def page_size(self, paging: FilePaging) -> int | None:
        """Gives the most files that a page may have.

        It is None unless the client sent maxFiles, as no other looks for a next page.
        """
        most = self.granted.settings.query_table_page_size_limit
        return None if paging.max_files is None else min(paging.max_files, most)

    def seal_page_token(self, query: object, claims: dict[str, Any], note: dict[str, Any]) -> str:
        seconds = self.granted.settings.query_table_page_token_ttl_ms / 1000
        binding = self.granted.grant.binding
        return self.keyring.seal("page token", binding, claims, seconds, self._asked(query), note)

    def open_page_token(self, query: object, token: str) -> dict[str, Any]:
        binding = self.granted.grant.binding
        return self.keyring.open("page token", binding, token, self._asked(query))

    def _asked(self, query: object) -> str:
        # A token holds an id, which means something only under the same format and scheme.
        # The query's repr is thus part of a token's format, and tests/release holds it still.
        client = self.client
        return f"{sorted(client.formats)}{client.file_id_scheme}{query!r}"
