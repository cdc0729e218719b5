"""Removes the copies and packs that nobody needs any more."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sharing_server.errors import Forbidden, SharingError
from sharing_server.jobs.needs import Needs, wanted_ids
from sharing_server.jobs.targets import all_tables, targets_of
from sharing_server.rewrite.pruning import prune
from sharing_server.scan.copy_plans import CopyPlan, plan_copies, usual_readers
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.reader import Reader
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState


@dataclass
class StoreOwners:
    """The tables whose copies each folder has."""

    tables: dict[str, list[SharedTable]] = field(default_factory=lambda: defaultdict(list))
    in_catalogs: dict[str, str] = field(default_factory=dict)
    """The folder's name for each location in a catalog."""
    are_all_known: bool = True
    """Whether a folder without a table can be told to have none."""


async def store_owners(state: ServerState, known: Mapping[str, str] | None = None) -> StoreOwners:
    """Names the folder of each table's copies. It asks no catalog about those that are `known`."""
    owners = StoreOwners()
    for table in await all_tables(state):
        name = (known or {}).get(str(table.location))
        with suppress(SharingError):
            name = name or state.rewriter.store_name([await state.tables.folder(table.location)])
        if name is None:
            owners.are_all_known = False
            continue
        owners.tables[name].append(table)
        if table.location.is_in_catalog:
            owners.in_catalogs[str(table.location)] = name
    if any(schema.faults for _, schema in state.shares.discovering):
        owners.are_all_known = False
    return owners


async def prune_store(
    state: ServerState,
    name: str,
    tables: Sequence[SharedTable],
    readers_of: Callable[[GrantedTable], Sequence[Reader]] = usual_readers,
) -> Counter[str]:
    """Marks a folder's copies that no latest version needs, and removes those marked earlier.

    It gives the counts of `prune`. If a table cannot be planned, it raises and leaves all alone.
    """

    async def make_plan(table: GrantedTable) -> CopyPlan:
        return await plan_copies(table, readers_of(table))

    store, needs = await state.rewriter.store(name), Needs(make_plan)
    await store.look()
    wanted: set[str] = set()
    if stored := await store.stored_ids():
        wanted = await wanted_ids(await targets_of(state, tables), needs, stored)
    for target, error in needs.failures:
        # A recipient whose own property does not fit is refused, and so needs no copy.
        if not (isinstance(error, Forbidden) and target.table.grant.recipient.name and wanted):
            raise error
    return await prune(store, wanted, state.settings.pre_signed_url_timeout_seconds)
