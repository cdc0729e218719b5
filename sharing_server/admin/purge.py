"""Removes what this server keeps of a table's past, and says what is beyond its reach."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sharing_server.admin.lookup import shared_table
from sharing_server.admin.views.health import may_read
from sharing_server.config.shares import TableSettings
from sharing_server.erasure.aliases import aliases_of, targets_near, without_policy
from sharing_server.erasure.copies import Erasure, erase
from sharing_server.erasure.findings import without_values
from sharing_server.erasure.places import TablePlaces
from sharing_server.erasure.sources import purge_sources
from sharing_server.erasure.vacuuming import EndangeredStream, streams_before, unvacuumed_files
from sharing_server.erasure.views import purge_views, views_of
from sharing_server.errors import BrokenTable, NotFound
from sharing_server.jobs.job import JobContext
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
    streams_that_a_vacuum_breaks: list[EndangeredStream] = field(default_factory=list)


async def purge(context: JobContext, name: str, places: TablePlaces | None = None) -> Purge:
    """Removes the copies and index entries that a table's latest version does not need.

    The views that read it are refreshed, and lose their past.

    `name` is a table's full name, or the location of one that is no longer shared. A copy that is
    removed but wanted after all, as by a federated recipient, is made again.
    """
    state = context.state
    places = places or TablePlaces(state)
    started, shared = time.time(), await table_to_purge(state, name)
    views = await purge_views(state, places, shared.location)
    converted = await purge_sources(state, places, shared.location)
    done = await _purge_copies(state, places, shared, name, started)
    removed, size = Counter(done.removed), done.removed_bytes
    removed["copies"] += converted
    for view in (each for each in views.refreshed if each.location != shared.location):
        of_view = await _purge_copies(state, places, view, str(view), started)
        removed.update(of_view.removed)
        size += of_view.removed_bytes
    if views.refreshed or views.removed_files:
        removed["files of views"] = views.removed_files
    if done.version is not None:
        with suppress(BrokenTable):  # A damaged log keeps nothing from being purged.
            done = await _with_what_a_vacuum_would_do(done, context, places, shared)
    passed_over = [
        f"{table} was not purged, and may have this table under another name: {error}"
        for table, error in places.unknown.items()
    ]
    return replace(
        done,
        removed=dict(removed),
        removed_bytes=size,
        warnings=done.warnings + views.warnings + passed_over,
        views=[*map(str, views.refreshed)],
    )


async def foresee_purge(context: JobContext, name: str) -> Purge:
    """Says whose streams a vacuum would break, and which views a purge would. Removes nothing."""
    state = context.state
    places, shared = TablePlaces(state), await table_to_purge(state, name)
    views = [str(view) for each in await views_of(state, places, shared.location) for view in each]
    nothing = Purge(name if "/" in name else str(shared), None, {}, 0, 0, [], [], views)
    return await _with_what_a_vacuum_would_do(nothing, context, places, shared)


async def _with_what_a_vacuum_would_do(
    done: Purge, context: JobContext, places: TablePlaces, shared: SharedTable
) -> Purge:
    state = context.state
    if (left := await unvacuumed_files(without_policy(state, shared))) is None:
        return done
    warnings = [
        f"The table still has {left.count:,} files of its past, such as "
        f"{without_values(left.example)}. Where history is shared, their rows can be read. "
        "Vacuum the table, and purge again."
    ]
    names = [*map(str, await aliases_of(places, shared))]
    behind = await streams_before(context, left.last_needed_by or 0, names)
    streams = [each for each in behind if may_read(state, each.recipient, each.table)]
    return replace(done, warnings=done.warnings + warnings, streams_that_a_vacuum_breaks=streams)


async def _purge_copies(
    state: ServerState, places: TablePlaces, shared: SharedTable, name: str, started: float
) -> Purge:
    # A link to the table's folder has copies and an index of its own.
    aliases = {table.location: table for table in await aliases_of(places, shared)}
    targets = await targets_near(state, [*aliases.values()])
    erasures = [await erase(without_policy(state, a), targets, started) for a in aliases.values()]
    counts, warnings = Counter[str](), []
    for erasure in erasures:
        counts.update(erasure.counts)
        own = ((t, e) for t, e in erasure.failures if t.table.grant.table.location in aliases)
        warnings += [f"No copies were kept for {target}: {error}" for target, error in own]
    erasure = erasures[0]  # That of the table itself.
    if erasure.fault:
        warnings = [f"The table cannot be read, so nothing was kept: {erasure.fault}"]
    return Purge(
        table=name if "/" in name else str(shared),
        version=erasure.version,
        removed={kind: counts[kind] for kind in _KINDS},
        removed_bytes=counts["bytes"],
        kept_copies=counts["kept"],
        warnings=warnings,
        out_of_reach=_out_of_reach(state, erasure),
    )


async def table_to_purge(state: ServerState, name: str) -> SharedTable:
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
        "The index and any copies in another replica's stateDir. Run purge there too.": True,
        "Statistics that a running server holds in memory, until it is restarted.": True,
        "Backups, and whatever recipients have already read.": True,
    }
    return [text for text, applies in conditional.items() if applies]
