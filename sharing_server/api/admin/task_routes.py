"""The operations that read storage: `check`, `explain`, `purge` and their like."""

from pydantic import Field

from sharing_server import threads
from sharing_server.admin.explain import MOST_ROWS, Explanation, explain
from sharing_server.admin.locations import StorageEntry, StorageQuery, browse
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.purge import Purge, purge
from sharing_server.admin.shown_rows import note_sample
from sharing_server.admin.table_check import Finding, check_tables
from sharing_server.admin.views.health import StreamStatus, TableHealth, check_health, list_streams
from sharing_server.admin.views.paging import Paging, Search
from sharing_server.admin.views.shares import page_of_tables
from sharing_server.admin.views.table_facts import TableFacts, list_commits, table_facts
from sharing_server.admin.warnings import missing_properties_of_holders
from sharing_server.api.admin.calls import Call
from sharing_server.api.admin.operations import Operations
from sharing_server.api.admin.share_routes import TABLE
from sharing_server.api.context import SERVICE
from sharing_server.api.loopback import on_loopback
from sharing_server.config.document import Section
from sharing_server.paging import Page
from sharing_server.scan.commits import CommitSummary

operations = Operations()


class CheckQuery(Search):
    """Which tables to check. The search looks at their full names and comments."""

    max_results: int = Field(default=20, ge=1, le=100)
    recipient: str = ""
    """Check what this one would get. Left out, every table is checked whole."""


class ExplainQuery(Section):
    """Whose part of a table to show."""

    recipient: str
    claims: str = ""
    """Those of a federated ISSUER:SUBJECT, as JSON."""
    rows: int = Field(default=5, ge=0, le=MOST_ROWS)
    """A viewer gets none."""


@operations.add("POST", "/check", reads=True)
async def check(call: Call, query: CheckQuery) -> Page[Finding]:
    """Open tables, fetch one file of each, and say which clients can read them."""
    state = call.state.updated(call.state.settings, call.state.recipients.files)  # Its own.
    recipient = known_recipient(state, query.recipient) if query.recipient else None
    page = await page_of_tables((recipient or state).shares.values(), query)
    async with on_loopback(state) as endpoint:
        findings = [each async for each in check_tables(state, recipient, endpoint, page.items)]
    if recipient is None:
        lacks = (missing_properties_of_holders(state, [table], None) for table in page.items)
        findings = await threads.compute(lambda: [*map(Finding.with_warnings, findings, lacks)])
    return Page(findings, page.next_page_token)


@operations.add("GET", TABLE + "/explain")
async def explain_table(
    call: Call, share: str, schema: str, table: str, query: ExplainQuery
) -> Explanation:
    """Show what one recipient gets of a table, and why."""
    state, found = call.state, await call.views.table(share, schema, table)
    recipient = known_recipient(state, query.recipient, query.claims)
    shown = await explain(state, recipient, str(found), query.rows if call.admin.may_change else 0)
    await note_sample(call.administration.database, call.admin.name, shown)
    return shown


@operations.add("POST", TABLE + "/purge")
async def purge_table(call: Call, share: str, schema: str, table: str) -> Purge:
    """Remove the copies and index entries that a table's latest version does not need."""
    name = str(await call.views.table(share, schema, table))
    await call.apply(lambda change: change.note("table.purge", name, None, None))
    return await purge(call.request.app[SERVICE].jobs, name)


@operations.add("GET", TABLE + "/facts")
async def get_facts(call: Call, share: str, schema: str, table: str) -> TableFacts:
    """Show a table's columns and size, and which clients can read it."""
    return await table_facts(call.state, await call.views.table(share, schema, table))


@operations.add("GET", TABLE + "/commits")
async def get_commits(
    call: Call, share: str, schema: str, table: str, query: Paging
) -> Page[CommitSummary]:
    """List a table's commits, the newest first."""
    return await list_commits(call.state, await call.views.table(share, schema, table), query)


@operations.add("GET", "/health")
async def get_health(call: Call, query: Search) -> Page[TableHealth]:
    """Open tables' logs, and say which fail. It is quicker than a check, and tries less."""
    return await check_health(call.administration, query)


@operations.add("GET", "/streams")
async def get_streams(call: Call, query: Search) -> Page[StreamStatus]:
    """List who reads changes, and how far each has got."""
    return await list_streams(call.administration, query)


@operations.add("GET", "/storage")
async def list_storage(call: Call, query: StorageQuery) -> Page[StorageEntry]:
    """List the folders and Delta tables in a place within `allowedLocations`."""
    return await browse(call.state, query)
