"""Removes what this server keeps of a table's past, and says what is beyond its reach."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from sharing_server.access.recipient import Grant, Recipient
from sharing_server.admin.lookup import shared_table
from sharing_server.config.shares import TableSettings
from sharing_server.errors import NotFound
from sharing_server.jobs.erasure import Erasure, erase
from sharing_server.jobs.source_erasure import purge_sources
from sharing_server.jobs.targets import all_tables, targets_of
from sharing_server.jobs.view_erasure import purge_views
from sharing_server.policy.policy import Policy
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_KINDS = ("copies", "manifests", "temporary files", "index entries")


@dataclass(frozen=True)
class Purge:
    """The outcome of purging one table."""

    table: str
    version: int | None
    """The version whose needs were spared. None if the table could not be read, and none were."""
    removed: dict[str, int]
    removed_bytes: int
    kept_copies: int
    warnings: list[str]
    out_of_reach: list[str]
    views: list[str] = field(default_factory=list)
    """The views of the table that were refreshed, and have lost their earlier versions."""


async def purge(state: ServerState, name: str) -> Purge:
    """Removes the copies and index entries that a table's latest version does not need.

    The views that read it are refreshed, and lose their past.

    `name` is a table's full name, or the location of one that is no longer shared. A copy that is
    removed but wanted after all, as by a federated recipient, is made again.
    """
    started, shared = time.time(), await _table(state, name)
    views = await purge_views(state, shared.location)
    converted = await purge_sources(state, shared.location)
    done = await _purge_copies(state, shared, name, started)
    removed, size = Counter(done.removed), done.removed_bytes
    removed["copies"] += converted
    for view in (each for each in views.refreshed if each.location != shared.location):
        of_view = await _purge_copies(state, view, str(view), started)
        removed.update(of_view.removed)
        size += of_view.removed_bytes
    if views.refreshed or views.removed_files:
        removed["files of views"] = views.removed_files
    return replace(
        done,
        removed=dict(removed),
        removed_bytes=size,
        warnings=done.warnings + views.warnings,
        views=[*map(str, views.refreshed)],
    )


async def _purge_copies(
    state: ServerState, shared: SharedTable, name: str, started: float
) -> Purge:
    place = shared.location.resolved()
    everything = await all_tables(state)
    # A link to the table's folder has copies and an index of its own.
    aliases = {t.location: t for t in (shared, *everything) if t.location.resolved() == place}

    def may_be_the_same(other: Location) -> bool:
        return other in aliases or other.is_in_catalog or shared.location.is_in_catalog

    targets = await targets_of(state, [t for t in everything if may_be_the_same(t.location)])
    counts, warnings = Counter[str](), []
    for alias in aliases.values():
        table = state.granted_table(Grant(Recipient("", state.shares), alias, Policy()))
        erasure = await erase(table.without_deadline(), targets, started)
        counts.update(erasure.counts)
        own = ((t, e) for t, e in erasure.failures if t.table.grant.table.location in aliases)
        warnings += [f"No copies were kept for {target}: {error}" for target, error in own]
    if erasure.fault:
        warnings = [f"The table cannot be read, so nothing was kept: {erasure.fault}"]
    if erasure.unvacuumed:
        warnings.append(
            f"The table still has files of its past, such as {erasure.unvacuumed}. Where history "
            "is shared, their rows can be read. Vacuum the table, and purge again."
        )
    return Purge(
        table=name if "/" in name else str(shared),
        version=erasure.version,
        removed={kind: counts[kind] for kind in _KINDS},
        removed_bytes=counts["bytes"],
        kept_copies=counts["kept"],
        warnings=warnings,
        out_of_reach=_out_of_reach(state, erasure),
    )


async def _table(state: ServerState, name: str) -> SharedTable:
    if "/" in name:
        options = TableSettings.from_values({"name": "table", "location": name}, Path.cwd())
        return SharedTable("", "", "", "", "", Location.parse(options.location), options)
    try:
        return await shared_table(state, name)
    except NotFound as error:
        raise NotFound(f"{error.message}. For one that is gone, give its location.") from None


def _out_of_reach(state: ServerState, erasure: Erasure) -> list[str]:
    is_in_a_bucket = not state.rewriter.location.is_local
    conditional = {
        "Rows that the latest version's deletion vectors mark. They stay in the table's own files "
        "until REORG TABLE ... APPLY (PURGE) and VACUUM.": erasure.has_deletion_vectors,
        "The table's own removed files, until VACUUM; and the statistics and partition values in "
        "its log, until that is cleaned up behind a checkpoint.": True,
        "Old object versions and incomplete uploads under rewriteLocation.": is_in_a_bucket,
        "The index in any other replica's stateDir. Run purge there too.": True,
        "Statistics that a running server holds in memory, until it is restarted.": True,
        "Backups, and whatever recipients have already read.": True,
    }
    return [text for text, applies in conditional.items() if applies]
