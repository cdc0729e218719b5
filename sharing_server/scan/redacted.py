"""Copies only those files of a redacted snapshot that a scan needs, without telling of the rest.

A recipient could probe hidden values by watching which files its hints rule out. So before any copy
is made, hints meet only what it may see anyway: partition values as shown, and the statistics of
unaltered columns in files that have no hidden row. Pages and limits count only finished copies.
"""

from dataclasses import replace

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, Keep, MaskedBatch, Totals
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.skipping.predicate import And
from sharing_server.delta.statistics.json_stats import live_rows
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.tasks import shown_partitions
from sharing_server.scan.id_order import IdOrder, rows_that_fit
from sharing_server.scan.plain_source import PlainSource, is_little_work
from sharing_server.scan.snapshot_pages import all_pages, matching
from sharing_server.scan.sources import Candidates
from sharing_server.scan.spec import ScanSpec, SnapshotCursor

_MOST_FILES_TO_ADD_UP = 100_000
_SAMPLE = 8


async def candidates(
    source: PlainSource,
    files: FileSet,
    configuration: TableConfiguration,
    spec: ScanSpec,
    ids: IdOrder,
) -> Candidates:
    """Makes enough copies for `select_page` to find among them what it would among all."""
    if not spec.narrows:
        return await source.candidates(files, configuration)
    cursor = spec.after if isinstance(spec.after, SnapshotCursor) else None
    unhinted = replace(spec, predicate=None, partition_predicate=None, limit=None)
    if cursor:
        spec = replace(spec, limit=None) if cursor.hinted else unhinted
    some = await _needed(source, files, configuration, spec, ids)
    if spec.refresh_of and not cursor:  # It gets all files, unless the hints pick the same again.
        fresh, start = replace(spec, refresh_of=None), SnapshotCursor("", 0)
        selected, _ = await threads.compute(lambda: all_pages(some, fresh, ids, start))
        fits = len(selected) <= (spec.page_size or len(selected))
        if not (fits and ids.fingerprint(selected) == spec.refresh_of.files):
            return await _needed(source, files, configuration, unhinted, ids)
    return some


async def totals(
    source: PlainSource, files: FileSet, configuration: TableConfiguration
) -> Totals | None:
    """Gives the totals of the copies, if there are few to make or all have been made.

    Those of the originals would count what is hidden.
    """
    if len(files) > _MOST_FILES_TO_ADD_UP:
        return None
    identified, rewriter = await source.identified(files, configuration), source.table.rewriter
    if not is_little_work(identified):
        sources = source.table.folders(source.latest)
        for part in identified:
            tasks = await threads.compute(source.tasks, [(part.batch, configuration)])
            sample = tasks[:: max(1, len(tasks) // _SAMPLE)]
            if await rewriter.missing(sample, sources) or await rewriter.missing(tasks, sources):
                return None
    return (await source.ready(identified, configuration)).totals()


async def _needed(
    source: PlainSource,
    files: FileSet,
    configuration: TableConfiguration,
    spec: ScanSpec,
    ids: IdOrder,
) -> Candidates:
    """Makes copies in the order of their ids, until the page is full and the limit is met."""
    shown = source.shown(configuration)
    files = await threads.compute(lambda: _hinted(files, spec, source.spec(configuration)))
    cursor = spec.after if isinstance(spec.after, SnapshotCursor) else SnapshotCursor("", 0)
    # One file more than a page tells whether there is another.
    files_wanted = spec.page_size + 1 if spec.page_size else 0
    rows_wanted = None if spec.predicate or spec.partition_predicate else spec.limit
    wants_all = not files_wanted and rows_wanted is None
    if not wants_all or cursor.until is not None:
        files = await source.identified(files, configuration)
    if (until := cursor.until) is not None:
        files = await threads.compute(lambda: ids.until(files, until))
    if wants_all:
        return Candidates(await source.ready(files, configuration), shown, are_all=False)

    made: list[MaskedBatch] = []
    after, has_more = cursor.after, True
    count = files_wanted if rows_wanted is None else 1
    while has_more and (files_wanted > 0 if rows_wanted is None else rows_wanted > 0):
        count = min(count, rows_that_fit(files))
        some, has_more = await threads.compute(lambda: ids.page(files, after, count))  # noqa: B023
        ready = Candidates(await source.ready(some, configuration), shown)
        found = await threads.compute(lambda: matching(ready, spec))  # noqa: B023
        made += found
        if rows_wanted is not None:
            rows_wanted -= sum(pc.sum(p.pick(live_rows(p.batch))).as_py() for p in found)
        files_wanted -= len(found)
        after, count = ids.last_id(some), 2 * count
    return Candidates(FileSet(made), shown, are_all=False)


def _hinted(files: FileSet, scan: ScanSpec, spec: CopySpec) -> FileSet:
    """Keeps the originals that the hints cannot rule out by what the recipient may see."""
    if not (predicates := tuple(filter(None, (scan.predicate, scan.partition_predicate)))):
        return files
    by_partition = ScanSpec(partition_predicate=And(predicates))
    files = matching(Candidates(files, spec.unaltered), by_partition)
    if spec.row_test is None:
        whole = files.where(lambda batch: batch["dv_id"].is_null())
        with_deleted_rows = files.where(lambda batch: batch["dv_id"].is_valid())
        files = FileSet([*matching(Candidates(whole, spec.unaltered), scan), *with_deleted_rows])
    if len(spec.unaltered.partition_columns) == len(spec.partitions):
        return files

    def by_masked_partitions(batch: FileBatch) -> Keep:
        shown = FileSet([MaskedBatch(batch.with_columns(partition=shown_partitions(batch, spec)))])
        kept = matching(Candidates(shown, spec.configuration), by_partition).parts
        return kept[0].mask if kept else False

    return files.where(by_masked_partitions)
