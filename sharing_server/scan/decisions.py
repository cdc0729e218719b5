"""The two decisions behind every scan: which version is read, and whether from copies.

Both follow from the grant and the `Reader`, for every door and every command. The policy's limits
on versions are `GrantedTable`'s, which ranges share. A source marks the files that it copies.
"""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from sharing_server import threads
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.configuration import (
    DELETION_VECTORS,
    FEATURE_OF_OPAQUE_TYPE,
    TableConfiguration,
)
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.snapshot import LatestSnapshot, Snapshot
from sharing_server.errors import NotFound, Unsupported
from sharing_server.rewrite.presentation import NARROW_KEYS
from sharing_server.rewrite.spec import FEATURE_OF_TYPE, FLOAT_PARTITIONS, WIDE_PARTITIONS, CopySpec
from sharing_server.scan.authorised_files import authorised_files, files_in_partitions
from sharing_server.scan.granted_table import GrantedTable, require_same_table
from sharing_server.scan.inspection import time_columns
from sharing_server.scan.plain_source import PlainSource
from sharing_server.scan.reader import Engine, Reader, Requirements, UnreadableFeatures
from sharing_server.scan.recent_reads import RecentReads, is_still_readable
from sharing_server.scan.sources import Originals, Source
from sharing_server.scan.spec import ScanSpec, VersionRange
from sharing_server.scan.trimmed_source import TrimmedSource

# Polars fails on maps with narrow keys, and ClickHouse multiplies wide partition values by 2^64.
# PyIceberg and Polars round a partition value that is a double, and NaN would spoil the bounds.
_SIMPLIFIED_FOR = {Engine.ICEBERG: {NARROW_KEYS, FLOAT_PARTITIONS}, Engine.DELTA: {WIDE_PARTITIONS}}


@dataclass(frozen=True)
class VersionPlan:
    """One version that a recipient may read, and where its files are to come from."""

    table: GrantedTable
    """The granted table, with its window, if it has one, fixed on one day."""
    snapshot: Snapshot
    source: Source

    async def originals(self) -> FileSet:
        """Loads the files in the recipient's partitions, and checks that all lie in the table."""
        return await authorised_files(self.table, self.snapshot)


async def choose_snapshot(table: GrantedTable, spec: ScanSpec, reader: Reader) -> Snapshot:
    """Gives the version that a spec asks for, or refuses one that the reader may not have."""
    assert not isinstance(spec.at, VersionRange)
    if earlier := spec.after or spec.refresh_of:
        snapshot = await table.snapshot_without_history_check(earlier.version)
        require_same_table(earlier.table, snapshot.configuration.id)
        return snapshot
    if spec.fixed:
        snapshot = await table.snapshot_without_history_check(spec.fixed.first)
        require_same_table(spec.fixed.table, snapshot.configuration.id)
        return snapshot
    if reader.engine and isinstance(spec.at, int):
        latest = await table.latest_snapshot(spec.at)
        if not await may_ask_for(table, latest, spec.at, reader):
            raise NotFound(f"Version {spec.at} of this table does not exist or is not shared.")
        return await table.snapshot_at(latest, spec.at)
    snapshot = await table.snapshot(spec.at)
    if reader.engine:
        (await RecentReads.of(table)).note_latest(snapshot.latest)
    return snapshot


async def may_ask_for(
    table: GrantedTable, latest: LatestSnapshot, version: int, reader: Reader
) -> bool:
    """Whether `historyShared` lets an engine have a version. The policy may still refuse it.

    An engine has no token to show that it was given a version, so it may finish a recent one.
    """
    if version >= latest.version or table.policy.history_shared:
        return version <= latest.version
    return await is_still_readable(table, latest, version, reader.keys_issued_seconds)


async def plan_version(
    table: GrantedTable,
    snapshot: Snapshot,
    reader: Reader,
    day: date | None = None,
    originals: FileSet | None = None,
) -> VersionPlan:
    """Chooses the source of a version's files. A window goes by `day`, or else by today.

    Without the `originals`, it loads them only if the choice turns on their deletion vectors.
    """
    table, configuration = table.with_window_date(snapshot, day), snapshot.configuration
    may_lack_vectors = not (reader.engine or reader.has(DELETION_VECTORS))
    if originals is None and may_lack_vectors and configuration.may_have_deletion_vectors:
        originals = await files_in_partitions(table, snapshot)
    needed = Requirements(
        [configuration], originals is not None and originals.has_deletion_vectors()
    )
    source = await choose_source(
        table, snapshot.latest, needed, reader, are_live=snapshot.is_current
    )
    return VersionPlan(table, snapshot, source)


async def choose_source(
    table: GrantedTable,
    latest: LatestSnapshot,
    needed: Requirements,
    reader: Reader,
    *,
    are_live: bool = False,
) -> Source:
    """Gives originals to a reader that can read them and may, and otherwise copies or a refusal."""
    avoids_far_times = reader.misreads_far_times and any(map(time_columns, needed.configurations))
    how: dict[str, Any] = {"are_live": are_live, "avoids_far_times": avoids_far_times}
    how["reader"] = reader
    if table.policy.redaction or reader.engine or reader.lacks(needed):
        simplified = _types_to_simplify(table, reader)
        copies = PlainSource(table, latest, needed, simplified, reader.engine, **how)
        return await threads.compute(_readable_copies, copies, reader)
    if avoids_far_times or (table.policy.withholds_the_past and not reader.is_the_server):
        return TrimmedSource(table, latest, needed, **how)
    return Originals(table, latest, needed)


def _types_to_simplify(table: GrantedTable, reader: Reader) -> frozenset[str]:
    types = {*_SIMPLIFIED_FOR[reader.engine]} if reader.engine else set()
    if table.grant.table.options.simplify_types:
        types |= {type for type, feature in FEATURE_OF_TYPE.items() if not reader.has(feature)}
    return frozenset(types)


def _readable_copies(copies: PlainSource, reader: Reader) -> PlainSource:
    """Gives a source the requirements of its own files, or refuses a reader that lacks those."""
    specs = [*map(copies.spec, copies.requirements.configurations)]
    for spec in specs:
        _require_no_opaque_type(spec, reader)
    if copies.table.policy.redaction or reader.features is not None:
        for column in (column for spec in specs for column in spec.columns):
            arrow_type(column)  # Refuses a type that no copy can hold, for whatever reader.
    requirements = Requirements([spec.configuration for spec in specs])
    reader.require(requirements)
    if reader.engine is Engine.ICEBERG:
        for spec in specs:
            _require_no_interval(spec.configuration)
    return replace(copies, requirements=requirements)


def _require_no_opaque_type(spec: CopySpec, reader: Reader) -> None:
    for column in spec.visible.walk():
        if feature := FEATURE_OF_OPAQUE_TYPE.get(column.type):
            obstacle = "no copy can hold" if reader.has(feature) else "this client lacks"
            remedy = f"The provider can leave out the column {column.name} with hideColumns."
            raise UnreadableFeatures([feature], f"{obstacle}. {remedy}")


def _require_no_interval(shown: TableConfiguration) -> None:
    for column in shown.schema.columns:
        if any(part.type.startswith("interval") for part in column.walk()):
            verb = "holds" if column.children else "is"
            raise Unsupported(
                f"The column {column.name} {verb} an interval, and Iceberg has no such type. "
                "Use another door, or ask the provider to hide the column."
            )
