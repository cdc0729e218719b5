"""Narrows a snapshot's files by a spec's hints, and cuts one page out of them. All here blocks."""

from dataclasses import replace

from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.skipping.evaluation import skip_files
from sharing_server.scan.id_order import IdOrder, rows_that_fit
from sharing_server.scan.sources import Candidates
from sharing_server.scan.spec import ScanSpec, SnapshotCursor

_MOST_FILES_TO_SORT = 2048


def select_page(
    among: Candidates, spec: ScanSpec, ids: IdOrder, table_id: str, version: int
) -> tuple[FileSet, SnapshotCursor | None]:
    """Gives the files of the page that the spec asks for, and where any next page starts."""
    if isinstance(cursor := spec.after, SnapshotCursor):
        files = matching(among, spec) if cursor.hinted else among.files
        if cursor.until is not None:
            files = ids.until(files, cursor.until)
    else:
        files, cursor = all_pages(among, spec, ids, SnapshotCursor(table_id, version))
    most = min(spec.page_size or _MOST_FILES_TO_SORT, rows_that_fit(files))
    if spec.page_size is None and len(files) > most:
        # One long reply need not be in order, and is far cheaper if not.
        files = ids.after(files, cursor.after) if cursor.after else files
        files.require_intact()
        return files, None
    page, has_more = ids.page(files, cursor.after, most)
    return page, replace(cursor, after=ids.last_id(page)) if has_more else None


def all_pages(
    among: Candidates, spec: ScanSpec, ids: IdOrder, start: SnapshotCursor
) -> tuple[FileSet, SnapshotCursor]:
    """Gives the files of all pages, and the cursor before the first."""
    files = matching(among, spec)
    # Beside a predicate a limit is ignored: nobody knows how many of a file's rows match.
    limit = None if spec.predicate or spec.partition_predicate else spec.limit
    until = None if limit is None else ids.limit_id(files, limit)
    if until is not None:
        files = ids.until(files, until)
    # A repeat must cover every file of the first scan, but a checkpoint may since have dropped
    # statistics, so that the same hints pick other files. Unless they provably do not, give all.
    fits = not spec.page_size or len(files) <= min(spec.page_size, rows_that_fit(files))
    if spec.refresh_of and not (fits and spec.refresh_of.files == ids.fingerprint(files)):
        return among.files, replace(start, hinted=False)
    return files, replace(start, until=until)


def matching(among: Candidates, spec: ScanSpec) -> FileSet:
    """Keeps the files that might hold a row for which the spec's predicates are true."""
    files, configuration = among.files, among.configuration
    if spec.partition_predicate:
        files = skip_files(files, spec.partition_predicate, configuration, use_statistics=False)
    return skip_files(files, spec.predicate, configuration) if spec.predicate else files
