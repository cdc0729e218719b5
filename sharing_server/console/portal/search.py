"""Searches a recipient's tables by all that it may see of them: names, descriptions and columns."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from sharing_server.access.recipient import Recipient
from sharing_server.admin.views.paging import MOST_RESULTS, Search
from sharing_server.admin.views.shares import page_of_tables
from sharing_server.console.rendering import off_the_loop
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.errors import SharingError
from sharing_server.paging import Page
from sharing_server.scan.planner import shown_configuration
from sharing_server.scan.reader import OWN_READER
from sharing_server.shares.share import Share, SharedTable
from sharing_server.state import ServerState
from sharing_server.turns import request_of

_AT_ONCE = 4
_SECONDS_PER_TABLE, _SECONDS_IN_ALL = 3, 5


@dataclass
class TableFinds:
    """One page of a search."""

    page: Page[SharedTable]
    reasons: dict[SharedTable, str] = field(default_factory=dict)
    """The column or the description by which a table was found."""
    unopened: int = 0
    """The number of tables of which only the names could be searched."""
    is_cut_short: bool = False
    """Whether time ran out before the page was full. The next page goes on from there."""


async def find_in_tables(
    state: ServerState, recipient: Recipient, shares: list[Share], search: Search
) -> TableFinds:
    """Gives the tables that match. It opens those whose names do not, for a few seconds."""
    if not search.search.strip():
        return TableFinds(await page_of_tables(shares, search))
    every = search.model_copy(update={"search": "", "max_results": MOST_RESULTS})
    candidates = await page_of_tables(shares, every)
    finds, found = TableFinds(candidates), list[SharedTable]()
    deadline = asyncio.get_running_loop().time() + _SECONDS_IN_ALL
    titles = {share.name: share.settings.display_name for share in shares}

    async def matches(table: SharedTable) -> bool:
        if search.finds(str(table), table.comment, titles[table.share]):
            return True
        if (shown := await _shown(state, recipient, table)) is None:
            finds.unopened += 1
        elif reason := await off_the_loop(_reason, search, table, shown):
            finds.reasons[table] = reason
        return table in finds.reasons

    tables, seen = candidates.items, 0
    while seen < len(tables) and len(found) <= search.max_results:
        if seen and asyncio.get_running_loop().time() > deadline:
            break
        some = tables[seen : seen + _AT_ONCE]
        answers = await asyncio.gather(*map(matches, some))
        found += [table for table, is_match in zip(some, answers, strict=True) if is_match]
        seen += len(some)
    finds.page = search.page(found, _key)
    if not finds.page.next_page_token and (seen < len(tables) or candidates.next_page_token):
        finds.page = Page(found, search.token_after(_key(tables[seen - 1])))
        finds.is_cut_short = True
    return finds


def description_of(table: SharedTable, shown: TableConfiguration) -> str:
    """Gives the log's description, unless the provider's comment takes its place."""
    return "" if table.comment else str(shown.metadata.get("description") or "")


def comments_of(shown: TableConfiguration) -> dict[str, str]:
    """Gives the comment of each column and nested field by its dotted name, or "" for none."""
    return dict(_comments_in(orjson.loads(shown.schema.text), ""))


def _comments_in(kind: Any, prefix: str) -> Iterator[tuple[str, str]]:
    if not isinstance(kind, dict):
        return
    for each in kind.get("fields", ()):
        name = prefix + each["name"]
        yield name, str((each.get("metadata") or {}).get("comment") or "")
        yield from _comments_in(each["type"], f"{name}.")
    for key in ("elementType", "keyType", "valueType"):
        yield from _comments_in(kind.get(key), prefix)


async def _shown(
    state: ServerState, recipient: Recipient, shared: SharedTable
) -> TableConfiguration | None:
    with suppress(SharingError, TimeoutError), request_of(recipient.name):
        async with asyncio.timeout(_SECONDS_PER_TABLE):
            table = state.granted_table(await recipient.grant(*shared.names))
            async with table.limits.planning.place(shared.location):
                return await shown_configuration(table, OWN_READER)
    return None


def _reason(search: Search, table: SharedTable, shown: TableConfiguration) -> str | None:
    if search.finds(description := description_of(table, shown)):
        return description
    for name, comment in comments_of(shown).items():
        if search.finds(name, comment):
            return f"Column {name}: {comment}" if comment else f"Column {name}"
    return None


def _key(table: SharedTable) -> list[str]:
    return [str(table).lower()]
