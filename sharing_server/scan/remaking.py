"""Makes a copy again for a URL that another replica handed out, or whose file was evicted."""

from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import OF_THE_KEY, FileBatch
from sharing_server.delta.changes import VersionChange
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rewrite.store import has_same_bytes, source_digest_in
from sharing_server.rows.table_files import find
from sharing_server.scan import ranges
from sharing_server.scan.authorised_files import authorised_files, require_files_confined
from sharing_server.scan.copy_sources import CopySource
from sharing_server.scan.granted_table import GrantedTable, with_deadline_and_retry
from sharing_server.scan.plain_source import PlainSource
from sharing_server.scan.range_parts import read_part
from sharing_server.scan.reader import Requirements
from sharing_server.scan.recipes import Commits, Recipe
from sharing_server.scan.spec import RangeCursor, VersionRange
from sharing_server.scan.trimmed_source import TrimmedSource
from sharing_server.storage.folder import StoredFile


@with_deadline_and_retry
async def remake(
    table: GrantedTable, recipe: Recipe, name: str, signed_at: float
) -> StoredFile | None:
    """Makes the copies of the one original that a name is of, and finds the one with its bytes.

    That may be a slice here, and a file of its own elsewhere. A purge since is not undone.
    """
    rewriter, digest = table.rewriter, source_digest_in(name)
    latest = await table.latest_snapshot(recipe.commits.last if recipe.commits else recipe.version)
    store = await rewriter.store(rewriter.store_name(table.folders(latest)))
    if await store.was_purged_since(signed_at):
        return None
    store.forget()
    if recipe.commits:
        made = await _remake_in_range(table, latest, recipe, recipe.commits, digest)
    else:
        made = await _remake_in_snapshot(table, latest, recipe, digest)
    for key in (key for batch in made for key in batch["key"].to_pylist()):
        if has_same_bytes(key, name):
            return StoredFile(*await find(key, _source(table, latest, recipe).folders))
    return None


async def _remake_in_snapshot(
    table: GrantedTable, latest: LatestSnapshot, recipe: Recipe, digest: bytes
) -> list[FileBatch]:
    snapshot = await table.snapshot_at(latest, recipe.version)
    day = date.fromisoformat(recipe.today) if recipe.today else None
    table, configuration = table.with_window_date(snapshot, day), snapshot.configuration
    files = await authorised_files(table, snapshot)
    files = await threads.compute(files.where, lambda batch: _is_source(batch, digest))
    made = await _source(table, snapshot.latest, recipe).ready(files, configuration)
    return [part.batch for part in made]


async def _remake_in_range(
    table: GrantedTable, latest: LatestSnapshot, recipe: Recipe, commits: Commits, digest: bytes
) -> list[FileBatch]:
    first, last = recipe.version, commits.last
    latest = await table.listed_for_range(latest, first, commits.schema_version or last)
    policy = await table.policy_from(latest, first)
    asked = VersionRange(first, last, commits.change_feed)
    cursor = RangeCursor(latest.configuration.id, first, last, version=first)
    part = await read_part(latest, cursor, asked, None, policy)
    changes = await ranges.authorised_changes(latest, part.changes, asked, policy)

    def has_source(change: VersionChange) -> bool:
        return any(_is_source(batch, digest).true_count for batch in change.files.batches)

    if not (changes := await threads.compute(lambda: [*filter(has_source, changes)])):
        return []
    await require_files_confined(changes, policy)
    if commits.schema_version is not None:
        only = (await latest.at(commits.schema_version)).configuration
        changes = [replace(change, configuration=only) for change in changes]
    source = _source(table, latest, recipe)
    made = await source.of_changes(changes, change_feed=commits.change_feed)
    return [batch for change in made for batch in change.files.batches]


def _source(table: GrantedTable, latest: LatestSnapshot, recipe: Recipe) -> CopySource:
    nothing, avoids = Requirements([]), recipe.avoids_far_times
    if recipe.simplified is None:
        return TrimmedSource(table, latest, nothing, avoids_far_times=avoids)
    return PlainSource(
        table, latest, nothing, frozenset(recipe.simplified), avoids_far_times=avoids
    )


def _is_source(files: FileBatch, digest: bytes) -> pa.Array:
    return pc.starts_with(files.digests(OF_THE_KEY).cast(pa.binary()), digest)
