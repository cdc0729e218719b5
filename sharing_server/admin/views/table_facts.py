"""What storage says of a table: its columns, size and commits, and who can read it."""

from dataclasses import dataclass, replace

from sharing_server import threads
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.admin.explain import ColumnFate, by_url, column_fates
from sharing_server.admin.readers import QUICK, SPARK, readability
from sharing_server.admin.views.paging import Paging
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.paging import Page
from sharing_server.policy.policy import Policy, for_nobody, require_fitting, unrestricted
from sharing_server.policy.refusal import inapplicable
from sharing_server.scan.commits import CommitSummary, commits_until
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import describe, shown_configuration
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState

_OPERATOR = "(admin)"


@dataclass(frozen=True)
class TableFacts:
    """A table's latest version, whole."""

    version: int
    files: int | None
    bytes: int | None
    columns: list[ColumnFate]
    partition_columns: list[str]
    clients: dict[str, str | None]
    """Why each cannot read it, or None if it can."""
    is_sampled: bool
    """Whether `clients` rests on only some of the files. A check looks at all."""


async def table_facts(state: ServerState, shared: SharedTable) -> TableFacts:
    source = await require_servable(state, shared)
    about = await describe(whole_table(state, shared), None, SPARK)
    policy = for_nobody(shared.options)
    found = await readability(_under(state, shared, policy), QUICK, is_for_nobody=True)
    return TableFacts(
        version=about.version,
        files=about.totals.files if about.totals else None,
        bytes=about.totals.size if about.totals else None,
        columns=await threads.compute(column_fates, policy, source, about.version),
        partition_columns=[column.name for column in source.partition_columns],
        clients=found.obstacles,
        is_sampled=found.is_sampled,
    )


async def list_commits(
    state: ServerState, shared: SharedTable, paging: Paging
) -> Page[CommitSummary]:
    after = paging.number_after()
    last = None if after is None else after - 1
    commits = await commits_until(whole_table(state, shared), last, paging.max_results + 1)
    return paging.page(commits, lambda commit: [str(commit.version)])


async def source_configuration(state: ServerState, shared: SharedTable) -> TableConfiguration:
    """Gives a table's latest configuration, with the columns that its policy hides."""
    return await shown_configuration(whole_table(state, shared), SPARK)


async def require_servable(state: ServerState, shared: SharedTable) -> TableConfiguration:
    """Opens a table's log, and tries its policy on its columns. It loads no files."""
    if shared.config_error:
        raise inapplicable(shared.config_error)
    source = await source_configuration(state, shared)
    if shared.options.names_columns:
        await threads.compute(require_fitting, shared.options, source)
    return source


def whole_table(state: ServerState, shared: SharedTable) -> GrantedTable:
    """Gives a table as an admin reads it: with no restrictions, and from version 0."""
    return _under(state, shared, replace(unrestricted(shared.options), start_version=0))


def _under(state: ServerState, shared: SharedTable, policy: Policy) -> GrantedTable:
    return state.granted_table(Grant(Recipient(_OPERATOR, state.shares), by_url(shared), policy))
