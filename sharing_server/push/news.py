"""Decides whether a webhook has anything to say of a table: only if the recipient's rows differ."""

from contextlib import suppress
from functools import partial

from sharing_server import memory, threads
from sharing_server.doors.export.row_changes import RowChanges
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.errors import BrokenTable, InvalidRequest
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.marks import VersionMark, plan_mark, verdict_on
from sharing_server.scan.results import SnapshotScan
from sharing_server.scan.verdicts import Verdict, once_for_equal_policies


async def has_news(table: GrantedTable, told: VersionMark | None, mark: VersionMark) -> bool:
    """Says whether the rows at a mark differ from those told of, once their copies are made."""
    if "url" not in table.grant.table.options.access_modes:  # Then it has the whole table.
        return True
    judge = partial(_judged, table, told, mark)
    return await once_for_equal_policies(table, (told, mark), judge) is Verdict.CHANGED


async def _judged(table: GrantedTable, told: VersionMark | None, mark: VersionMark) -> Verdict:
    if told is None or not mark.follows(told):
        await plan_mark(table, mark)
        return Verdict.CHANGED
    if (verdict := await verdict_on(table, told, mark)) is not Verdict.UNKNOWN:
        return verdict
    new = await plan_mark(table, mark)
    with suppress(InvalidRequest, BrokenTable):  # The earlier version is gone.
        return Verdict.of(await _differ(table, await plan_mark(table, told), new))
    return Verdict.CHANGED


async def _differ(table: GrantedTable, old: SnapshotScan, new: SnapshotScan) -> bool:
    """Compares two scans by their files, and by their rows where files are shared with others."""
    scratch = table.settings.state_dir
    before, after = ScanRows(old, scratch), ScanRows(new, scratch)
    if before.columns != after.columns:
        return True
    if await threads.compute(lambda: before.fingerprint() == after.fingerprint()):
        return False
    if not (table.policy.redaction or table.policy.window):
        return True
    if await threads.compute(lambda: before.least_row_count() != after.least_row_count()):
        return True
    # Another tenant's update rewrites a file that has this one's rows too.
    async with memory.BUDGET.claim(DECODING_BYTES) as share:
        return await RowChanges(old, new, scratch).has_any(share)
