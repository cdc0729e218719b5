"""What one recipient gets of one table, and why. It reads as that recipient would."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import WithJsonSchema

from sharing_server import memory, threads
from sharing_server.access.recipient import Recipient
from sharing_server.admin.lookup import shared_table
from sharing_server.admin.readers import QUICK, SPARK, readability
from sharing_server.config.values import PROPERTY, duration_text
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.statistics.json_stats import read_fields
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.errors import Forbidden
from sharing_server.policy.column_index import PhysicalPath, dotted_names
from sharing_server.policy.policy import Policy, unrestricted
from sharing_server.policy.row_filter import RowFilter
from sharing_server.policy.window import today
from sharing_server.rows.data_file import DECODING_BYTES
from sharing_server.rows.json_lines import write_rows
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import describe, plan_snapshot
from sharing_server.scan.results import SnapshotScan
from sharing_server.scan.spec import ScanSpec
from sharing_server.scan.versions import earliest_version
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.turns import turn

MOST_ROWS = 1000
_SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True)
class ColumnFate:
    """What becomes of one column or field."""

    name: str
    type: str
    """Its type as the recipient gets it, if it does."""
    mask: str | None = None
    hidden_by: str | None = None
    shown_as: str | None = None
    """The name that the recipient sees, if `renameColumns` gives it another."""
    since: int | None = None
    """The version from which it is shown, if `columnsSince` has one."""


@dataclass(frozen=True)
class Counts:
    """The size of one version. `rows` is None where a file's statistics do not say."""

    files: int
    bytes: int
    rows: int | None


@dataclass(frozen=True)
class Explanation:
    """One recipient's part of one table's latest version."""

    table: str
    recipient: str
    version: int
    columns: list[ColumnFate]
    partition_filter: dict[str, Sequence[str]]
    row_filter: str | None
    """The row filter, with the recipient's values in the place of its properties."""
    window: str | None
    earliest_version: int | None
    """The first version that it may read. None if history is not shared."""
    history_window: str | None
    gets_copies: bool
    counts: Counts | None
    """The size of its part. None if there are many copies, and they have yet to be made."""
    table_counts: Counts
    clients: dict[str, str | None]
    """Why each cannot read it, or None if it can."""
    sample: list[Annotated[bytes, WithJsonSchema({"type": "object"})]]
    """Each row as JSON."""


async def explain(state: ServerState, recipient: Recipient, name: str, rows: int) -> Explanation:
    """Says what a recipient gets of the table with some full name, with up to `rows` rows."""
    shared = await shared_table(state, name)
    if shared.share.lower() not in recipient.shares:
        raise Forbidden(
            f"{recipient.name} gets nothing of {shared}: it lacks the share {shared.share}"
        )
    if lacking := missing_properties(shared.options.properties_used, recipient):
        raise Forbidden(f"{recipient.name} gets nothing of {shared}: it lacks {lacking}")
    grant = await recipient.grant(shared.share, shared.schema, shared.name)
    return await explain_table(state.granted_table(grant).without_deadline(), rows)


async def explain_table(table: GrantedTable, rows: int) -> Explanation:
    grant, shared = table.grant, table.grant.table
    table = replace(table, grant=replace(grant, table=by_url(shared)))
    whole = replace(table, grant=replace(table.grant, policy=unrestricted(shared.options)))
    original = await plan_snapshot(whole, ScanSpec(), SPARK)
    about = await describe(table, None, SPARK)
    scan = await plan_snapshot(table, ScanSpec(limit=None if about.totals else rows), SPARK)

    policy, redaction = grant.policy, grant.policy.redaction
    window = policy.window and replace(policy.window, today=today())
    length = policy.history_window
    return Explanation(
        table=str(shared),
        recipient=grant.recipient.name,
        version=scan.version,
        columns=await threads.compute(column_fates, policy, original.configuration, scan.version),
        partition_filter={name: [*texts] for name, texts in policy.partition_filter.allowed},
        row_filter=_filled_in(redaction.row_filter) if redaction.row_filter else None,
        window=f"{window.column} >= {window.first_day} (the last {window.days} days)"
        if window
        else None,
        earliest_version=await earliest_version(table),
        history_window=None if length is None else duration_text(length),
        gets_copies=bool(policy.on(today(), original.configuration).redaction)
        or bool(policy.column_changes.renames and not original.configuration.mapped),
        counts=await threads.compute(_counts, scan) if about.totals else None,
        table_counts=await threads.compute(_counts, original),
        clients=(await readability(table, QUICK)).obstacles,
        sample=await sample_of(ScanRows(scan, table.settings.state_dir), rows),
    )


def by_url(shared: SharedTable) -> SharedTable:
    """Gives a table as if it were shared by URL.

    The planner gives no files of a table that is shared by directory only.
    """
    return replace(shared, options=shared.options.model_copy(update={"access_modes": ("url",)}))


def missing_properties(names: set[str], recipient: Recipient) -> str:
    """Says in words which of some properties a recipient lacks, or gives "" if it has them all."""
    missing = sorted(name for name in names if not recipient.properties.get(name))
    return f"the propert{'ies' if missing[1:] else 'y'} {', '.join(missing)}" if missing else ""


async def sample_of(rows: ScanRows, count: int) -> list[bytes]:
    """Gives `count` rows as JSON, or fewer if they are large. It gives the first of any size."""
    lines = io.BytesIO()

    def write_while_they_fit(batch: pa.RecordBatch) -> bool:
        for row in range(len(batch)):
            if lines.tell() and lines.tell() + batch.slice(row, 1).nbytes > _SAMPLE_BYTES:
                return False
            with turn():
                write_rows(batch.slice(row, 1), lines)
        return True

    async with memory.BUDGET.claim(DECODING_BYTES) as share:
        async for batch in rows.batches(share, count):
            if batch is None:
                share.give_back()
            elif not await threads.compute(write_while_they_fit, batch):
                break
    return lines.getvalue().splitlines()


def column_fates(policy: Policy, source: TableConfiguration, version: int) -> list[ColumnFate]:
    """Says of each column and field of the latest version what a policy makes of it."""
    releases = policy.column_changes.versions
    redaction = policy.redaction.with_all_releases()
    hidden = {
        "hideColumns": replace(redaction, listed_columns=()).hidden_paths(source, source),
        "columns": redaction.hidden_paths(source, source),
    }
    withheld = {v: policy.redaction.at(v - 1).hidden_paths(source, source) for v in releases}
    masks = {c.physical_path: m for c, m in redaction.masks_by_column(source, source).items()}
    names, renames = redaction.shown_names(source, source), policy.column_changes.renames

    def fate(name: str, column: Column) -> ColumnFate:
        path = column.physical_path
        above: list[PhysicalPath] = [path[: depth + 1] for depth in range(len(path))]
        if key := next((k for k, paths in hidden.items() if paths.intersection(above)), None):
            return ColumnFate(name, column.type_text, hidden_by=key)
        mask = next(filter(None, map(masks.get, above)), None)
        since = max((v for v, paths in withheld.items() if paths.intersection(above)), default=None)
        return ColumnFate(
            name,
            "string" if mask == "hash" else column.type_text,
            mask,
            hidden_by="columnsSince" if since is not None and since > version else None,
            shown_as=".".join(renames.shown_path(name.split(".")))
            if names.keys() & above
            else None,
            since=since,
        )

    return [fate(*each) for each in dotted_names(source.schema.columns)]


def _filled_in(filter: RowFilter) -> str:
    """Gives a row filter's SQL with the recipient's values in the place of its properties."""

    def values(found: re.Match[str]) -> str:
        texts = dict(filter.properties)[found[1] or found[2]]
        quoted = ["'{}'".format(re.sub(r"[\\']", r"\\\g<0>", text)) for text in texts]
        return f"ANY ({', '.join(quoted)})" if quoted[1:] else quoted[0]

    return re.sub(f"'{PROPERTY.pattern}'|{PROPERTY.pattern}", values, filter.sql).replace(
        "\n)", ")"
    )


def _counts(scan: SnapshotScan) -> Counts:
    totals, rows = scan.totals(), 0
    assert totals
    for part in scan.files():
        (records,) = read_fields(part.batch, {("numRecords",): pa.int64()})
        live = part.pick(pc.subtract(records, part.batch["dv_cardinality"].fill_null(0)))
        if live.null_count:
            return Counts(totals.files, totals.size, None)
        rows += pc.sum(live).as_py()
    return Counts(totals.files, totals.size, rows)
