"""Tables that fail, and streams that have fallen behind."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

from sharing_server.admin.administration import Administration
from sharing_server.admin.lookup import shared_table
from sharing_server.admin.views.discovery import faults_by_schema, schemas_of
from sharing_server.admin.views.paging import Search
from sharing_server.admin.views.shares import page_of_tables
from sharing_server.admin.views.table_facts import require_servable, whole_table
from sharing_server.config.recipients import utc_text
from sharing_server.database.demand import positions_since
from sharing_server.database.usage import LastRequest, read_last_requests
from sharing_server.errors import SharingError
from sharing_server.paging import Page
from sharing_server.scan.commits import commits_until
from sharing_server.scan.versions import latest_version
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 8
_PATIENCE_SECONDS = 8
_MOST_REQUESTS = 20_000
_FAILURES_COUNT_FOR = timedelta(days=1)
_STREAMS_COUNT_FOR = timedelta(days=30)
_TOLERABLE_DELAY = timedelta(minutes=15)


@dataclass(frozen=True)
class TableHealth:
    """Whether a table opens now, and whether a request for it has failed in the last day."""

    table: str
    is_checked: bool
    """Whether its store gave an answer in time."""
    message: str | None = None
    """The cause and the remedy, if it does not open."""
    detail: str | None = None
    last_failure: LastRequest | None = None

    @property
    def needs_attention(self) -> bool:
        return bool(self.message or self.last_failure or not self.is_checked)


@dataclass(frozen=True)
class StreamStatus:
    """A recipient that has asked or waited for a table's changes in the last 30 days."""

    recipient: str
    table: str
    version: int
    """The last version that it asked for, or waited after."""
    last_request: str
    latest_version: int | None = None
    """The table's latest version. Null if the table does not open."""
    waiting_since: str | None = None
    """When the first version that it lacks was committed."""
    is_behind: bool = False
    """Whether that is over 15 minutes ago, or no longer in the log."""


async def check_health(
    administration: Administration, search: Search, *, with_failed: bool = False
) -> Page[TableHealth]:
    """Tries to open a page of tables, and gives each one's health.

    `with_failed` adds the tables whose requests have failed, whichever page they are on. The first
    page begins with SHARE.SCHEMA.* for each schema whose search fails.
    """
    state, failures = administration.state, {}
    with suppress(SharingError):  # Tables can be opened without the database.
        requests = await _requests(administration, _FAILURES_COUNT_FOR, outcome="failed")
        failures = {each.table: each for each in reversed(requests) if each.table}
    page = await page_of_tables(state.shares.values(), search)
    failed = []
    if with_failed:
        failed = [await _find(state, name) for name in [*failures][-search.max_results :]]
    tables = [*{str(each): each for each in (*filter(None, failed), *page.items)}.values()]

    async def check(table: SharedTable) -> TableHealth:
        try:
            await require_servable(state, table)
        except SharingError as error:
            return TableHealth(str(table), True, error.message, error.detail or None)
        return TableHealth(str(table), True)

    found = await _for_each(tables, check, lambda table: TableHealth(str(table), False))
    if not search.page_token:
        faults = await faults_by_schema(schemas_of(state.shares.values()))
        found[:0] = [
            TableHealth(f"{name}.*", True, errors[0].message, errors[0].detail or None)
            for name, errors in faults.items()
            if search.finds(f"{name}.*")
        ]
    return Page(
        [replace(h, last_failure=failures.get(h.table)) for h in found], page.next_page_token
    )


async def list_streams(administration: Administration, search: Search) -> Page[StreamStatus]:
    """Gives a page of recipients' streams. Those that have been silent for longest come first."""
    state = administration.state
    requests = await _requests(administration, _STREAMS_COUNT_FOR, is_range=True, outcome="ok")
    since = time.time() - _STREAMS_COUNT_FOR.total_seconds()
    polls = await administration.database.query(partial(positions_since, moment=since))
    seen = [
        *(
            StreamStatus(r.recipient, r.table, r.version, r.time)
            for r in requests
            if r.table and r.version is not None
        ),
        *(
            StreamStatus(
                p.recipient, p.table, p.version, utc_text(datetime.fromtimestamp(p.time, UTC))
            )
            for p in polls
        ),
    ]
    newest = {
        (s.recipient, s.table): s for s in sorted(seen, key=lambda s: (s.last_request, s.version))
    }
    streams = {
        f"{each.last_request} {name} {table}": each
        for (name, table), each in newest.items()
        if search.finds(name, table) and may_read(state, name, table)
    }

    async def compare(stream: StreamStatus) -> StreamStatus:
        with suppress(SharingError):
            table = whole_table(state, await shared_table(state, stream.table))
            latest = await latest_version(table)
            stream = replace(stream, latest_version=latest)
            if latest > stream.version:
                since = [each.time for each in await commits_until(table, stream.version + 1, 1)]
                is_behind = not since or since[0] < utc_text(datetime.now(UTC) - _TOLERABLE_DELAY)
                return replace(stream, waiting_since=next(iter(since), None), is_behind=is_behind)
        return stream

    page = search.page_of_keys(streams)
    found = await _for_each([streams[key] for key in page.items], compare, lambda stream: stream)
    return Page(found, page.next_page_token)


async def list_requests(
    administration: Administration, name: str, search: Search
) -> Page[LastRequest]:
    """Lists a recipient's latest request for each table, action and outcome, the newest first."""
    label = administration.state.revision.ledger.label_of(name.lower())
    requests = await _requests(administration, None, recipient=label)

    def key(request: LastRequest) -> list[str]:
        return [request.time, request.request_id]

    after = search.after(2)
    wanted = (r for r in requests if search.finds(r.table or "", r.action, r.outcome, r.request_id))
    return search.page(
        sorted((r for r in wanted if not after or key(r) < after), key=key, reverse=True), key
    )


async def _requests(
    administration: Administration, age: timedelta | None, **equal: object
) -> list[LastRequest]:
    since = utc_text(datetime.now(UTC) - age) if age else ""
    requests = await administration.database.query(
        lambda connection: read_last_requests(connection, _MOST_REQUESTS, since, **equal)
    )
    ledger = administration.state.revision.ledger
    return [replace(each, recipient=ledger.name_for(each.recipient)) for each in requests]


async def _find(state: ServerState, name: str) -> SharedTable | None:
    with suppress(SharingError):
        return await shared_table(state, name)
    return None


def may_read(state: ServerState, name: str, table: str) -> bool:
    """Whether a recipient still holds a table's share.

    A federated one is taken to hold every share, as only its token could tell.
    """
    share, recipient = table.rsplit(".", 2)[0].lower(), state.authenticator.defined(name)
    if recipient:
        return share in recipient.shares
    return ":" in name and share in state.shares


async def _for_each(
    items: Sequence[T], work: Callable[[T], Awaitable[R]], otherwise: Callable[[T], R]
) -> list[R]:
    """Does some work for each item, a few at a time.

    Those that a slow store keeps from being done in time get `otherwise`.
    """
    slots = asyncio.Semaphore(_AT_ONCE)
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS

    async def one(item: T) -> R:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline), slots:
                return await work(item)
        return otherwise(item)

    return await asyncio.gather(*map(one, items))
