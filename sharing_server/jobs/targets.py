"""Lists the policies under which a table is read, as each needs copies of its own."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from sharing_server.access.recipient import Grant, Recipient
from sharing_server.config.values import PROPERTY
from sharing_server.database.tables import row_id
from sharing_server.errors import Forbidden, SharingError
from sharing_server.policy.policy import Policy
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState


@dataclass(frozen=True)
class CopyTarget:
    """A table under one policy. All recipients with that policy share its copies."""

    table: GrantedTable
    members: Sequence["CopyTarget"] | None = None
    """Where the policy is `for_anybody` and stands for packs, the targets that those are for."""

    def __str__(self) -> str:
        grant = self.table.grant
        if self.members is not None:
            return f"{grant.table} for all tenants"
        return (
            f"{grant.table} for {grant.recipient.name}"
            if grant.recipient.name
            else str(grant.table)
        )


async def all_tables(state: ServerState) -> list[SharedTable]:
    return [table for share in state.shares.values() for table in await share.tables()]


async def table_named(state: ServerState, name: str) -> SharedTable | None:
    """Finds a table by its full name. None if it is gone, or its schema cannot be searched now."""
    with suppress(SharingError):
        share, schema, table = name.rsplit(".", 2)
        return await Recipient("", state.shares).schema(share, schema).table(table)
    return None


async def policies_digest(state: ServerState, table: SharedTable) -> str:
    """Gives a digest that changes with the policies under which a table is read."""
    is_personal = table.options.properties_used or table.options.hashes
    return row_id(options_digest(table), is_personal and (await state.grants_of(table)).digest)


@lru_cache(maxsize=4096)
def options_digest(table: SharedTable) -> str:
    return row_id(str(table), str(table.location), table.options.model_dump_json())


async def targets_of(state: ServerState, tables: Sequence[SharedTable]) -> list[CopyTarget]:
    """Lists some tables under every known policy. Federated recipients have only packs."""
    targets = []
    for table in tables:
        if "url" in table.options.access_modes and not table.config_error:
            targets += await _targets_of(state, table)
    return targets


async def _targets_of(state: ServerState, table: SharedTable) -> list[CopyTarget]:
    def target(grant: Grant, members: Sequence[CopyTarget] | None = None) -> CopyTarget:
        return CopyTarget(state.granted_table(grant).in_the_background(), members)

    nobody, options = Recipient("", state.shares), table.options
    if not (options.properties_used or options.hashes):
        return [target(Grant(nobody, table, Policy.bind(options, {})))]
    known = await state.grants_of(table)
    distinct = {grant.policy: grant for grant in reversed(known.grants)}
    own = [target(grant) for grant in reversed(distinct.values())]
    if not (names := PROPERTY.findall(options.row_filter or "")):
        return own
    alike: dict[Policy, list[CopyTarget]] = defaultdict(list)
    for each in own:
        alike[_for_anybody(each.table.policy)].append(each)
    if known.is_federated and not alike:
        with suppress(Forbidden):  # Its partitions depend on another property.
            alike[_for_anybody(Policy.bind(options, dict.fromkeys(names, "?"), b"?"))] = []
    return [target(Grant(nobody, table, policy), members) for policy, members in alike.items()]


def _for_anybody(policy: Policy) -> Policy:
    return replace(policy, redaction=policy.redaction.for_anybody())
