"""Answers quickly whether some commits have changed one recipient's rows.

That is asked for every tenant at once, after each commit. So it is planned once for anybody, and a
tenant then only looks at its own partitions, or at its slices. The copies are made first.
"""

from collections.abc import Callable, Coroutine, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.changes import read_changes
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.policy.policy import Policy
from sharing_server.rewrite.pack_changes import PackChanges
from sharing_server.scan.copy_plans import plan_change_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.pack_planner import PackPlanner
from sharing_server.scan.planner import plan_range
from sharing_server.scan.reader import OWN_READER
from sharing_server.scan.spec import FixedVersions, ScanSpec, VersionRange

_MOST_COMMITS = 100
_MOST_PACKS = 1000


class Verdict(Enum):
    """What some commits did to one recipient's rows."""

    NOTHING = auto()
    CHANGED = auto()
    UNKNOWN = auto()
    """Only a comparison of the two versions can tell."""

    @staticmethod
    def of(has_changed: bool | None) -> "Verdict":
        return {False: Verdict.NOTHING, True: Verdict.CHANGED, None: Verdict.UNKNOWN}[has_changed]

    def memory_parts(self) -> tuple[()]:
        """Lets a cache keep it."""
        return ()


@dataclass(frozen=True)
class _DataChanges:
    """The adds and removes that change rows, with their partition values."""

    batches: Sequence[FileBatch]

    def memory_parts(self) -> Sequence[FileBatch]:
        return [part for batch in self.batches for part in batch.memory_parts()]


async def quick_verdict(table: GrantedTable, versions: FixedVersions) -> Verdict:
    """Judges some versions without planning them for this recipient, if that can be done."""
    latest = await table.delta_table.latest_snapshot(table.settings.watch_interval_seconds)
    numbers, policy = range(versions.first, versions.last + 1), table.policy
    if len(numbers) > _MOST_COMMITS or not all(n in latest.commit_versions for n in numbers):
        return Verdict.UNKNOWN
    commits = await latest.commits(numbers)
    if any(commit.metadata or commit.protocol for commit in commits):
        return Verdict.UNKNOWN
    if policy.partition_filter or not policy.redaction:
        files = await latest.cached((_DataChanges, versions), partial(_read, latest, versions))
        verdict = await threads.compute(_by_partitions, files, policy, latest)
        if verdict is Verdict.NOTHING or not policy.redaction:
            return verdict

    name, filter = str(table.grant.table), policy.redaction.row_filter
    if filter and filter.properties:
        anybody = replace(policy, redaction=policy.redaction.for_anybody())
        load = partial(_packs_of, table, anybody, versions)
        packs = await latest.cached((_packs_of, name, anybody, versions), load)
        if (has_changed := await packs.reach(policy.redaction)) is not None:
            return Verdict.of(has_changed)
    if any(commit.files.has_kind(Kind.REMOVE) for commit in commits):
        return Verdict.UNKNOWN
    key = _of_appends, name, policy, versions
    return await latest.cached(key, partial(_of_appends, table, versions))


async def once_for_equal_policies(
    table: GrantedTable, question: Hashable, judge: Callable[[], Coroutine[Any, Any, Verdict]]
) -> Verdict:
    """Gives a verdict, which recipients share if the table's policy is the same for all."""
    shared = table.grant.table
    if shared.options.properties_used or shared.options.hashes:
        return await judge()
    latest = await table.delta_table.latest_snapshot(table.settings.watch_interval_seconds)
    return await latest.cached((Verdict, str(shared), question), judge)


async def _read(latest: LatestSnapshot, versions: FixedVersions) -> _DataChanges:
    changes = await read_changes(
        latest, versions.first, versions.last, change_feed=False, doubt_removes=False
    )
    return _DataChanges([change.files for change in changes])


def _by_partitions(files: _DataChanges, policy: Policy, latest: LatestSnapshot) -> Verdict:
    """Looks for files in the recipient's partitions. One with a deletion vector may need a copy."""
    verdict = Verdict.NOTHING
    for batch in (batch for each in files.batches for batch in each.batches if len(batch)):
        allowed = policy.partition_mask(batch, latest.configuration)
        vectors = batch["dv_id"] if allowed is None else pc.filter(batch["dv_id"], allowed)
        if vectors.null_count < len(vectors):
            return Verdict.UNKNOWN
        verdict = Verdict.CHANGED if len(vectors) else verdict
    return verdict


async def _packs_of(own: GrantedTable, anybody: Policy, versions: FixedVersions) -> PackChanges:
    """Makes the packs of the files that the versions add and remove, if each can have one."""
    table = replace(own, grant=replace(own.grant, policy=anybody)).in_the_background()
    plan = await plan_change_copies(
        table, [OWN_READER], VersionRange(versions.first, versions.last)
    )
    rewriter = table.rewriter
    packs = await rewriter.packs(rewriter.store_name(plan.sources))
    if plan.file_count > _MOST_PACKS:
        return PackChanges(packs, None)
    counted = await plan.net_tasks()
    tasks = [task for task, _ in counted]
    if plan.file_count and not (tasks and all(task.pack_id for task in tasks)):
        return PackChanges(packs, None)
    await rewriter.copies(tasks, plan.sources, None, PackPlanner(table, plan.latest).members)
    return await PackChanges.of(packs, counted)


async def _of_appends(table: GrantedTable, versions: FixedVersions) -> Verdict:
    spec = ScanSpec(VersionRange(versions.first, versions.last), fixed=versions)
    scan = await plan_range(table.in_the_background(), spec, OWN_READER)
    return Verdict.of(await threads.compute(lambda: any(len(each.files) for each in scan.files())))
