"""Answers whether commits that only add files have added any row for one recipient.

That is asked for every tenant at once, after each commit. So it is planned once for anybody, and a
tenant then only looks its slice up in the packs' indexes. The copies are made before the answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow.compute as pc

from sharing_server import threads
from sharing_server.delta.actions.file_batch import Kind
from sharing_server.delta.log.commit import Commit
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.policy.policy import Policy
from sharing_server.rewrite.pack_index import PackIndex
from sharing_server.rewrite.pack_spec import PackSpec
from sharing_server.scan.copy_plans import plan_change_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.pack_planner import PackPlanner
from sharing_server.scan.planner import plan_range
from sharing_server.scan.reader import OWN_READER
from sharing_server.scan.spec import FixedVersions, ScanSpec, VersionRange

_MOST_COMMITS = 100
_MOST_PACKS = 1000
_PACKS_WITHOUT_A_THREAD = 4


@dataclass(frozen=True)
class _Found:
    """What planning has found under one policy: the answer, the packs with it, or neither."""

    has_rows: bool | None = None
    pack: PackSpec | None = None
    indexes: Sequence[PackIndex] = ()
    nbytes = 2000

    def memory_parts(self) -> Sequence["_Found | PackIndex"]:
        return (self, *self.indexes)

    def has_rows_under(self, policy: Policy) -> bool | None:
        if self.pack is None or (member := self.pack.member_for(policy.redaction)) is None:
            return self.has_rows
        slices = [index.find(member.key) for index in self.indexes]
        return None if None in slices else any(each and each.rows for each in slices)


async def have_appended(table: GrantedTable, versions: FixedVersions) -> bool | None:
    """Whether some versions have added rows for the recipient. None if they may have done more."""
    latest = await table.delta_table.latest_snapshot(table.settings.watch_interval_seconds)
    numbers, policy = range(versions.first, versions.last + 1), table.policy
    if len(numbers) > _MOST_COMMITS or not all(n in latest.commit_versions for n in numbers):
        return None
    commits = await latest.commits(numbers)
    if any(c.metadata or c.protocol or c.files.has_kind(Kind.REMOVE) for c in commits):
        return None
    if not policy.redaction:
        return await threads.compute(_has_files_in_partitions, commits, policy, latest)

    name, filter = str(table.grant.table), policy.redaction.row_filter
    if filter and filter.properties:
        anybody = replace(policy, redaction=policy.redaction.for_anybody())
        load = partial(_packs_of, table, anybody, versions)
        found = await latest.cached((_packs_of, name, anybody, versions), load)
        if len(found.indexes) <= _PACKS_WITHOUT_A_THREAD:
            answer = found.has_rows_under(policy)
        else:
            answer = await threads.compute(found.has_rows_under, policy)
        if answer is not None:
            return answer
    key = _planned, name, policy, versions
    return (await latest.cached(key, partial(_planned, table, versions))).has_rows


def _has_files_in_partitions(
    commits: Sequence[Commit], policy: Policy, latest: LatestSnapshot
) -> bool:
    for batch in (batch for commit in commits for batch in commit.files.batches):
        added = pc.and_(batch.is_kind(Kind.ADD), batch["data_change"])
        allowed = policy.partition_mask(batch, latest.configuration)
        if (added if allowed is None else pc.and_(added, allowed)).true_count:
            return True
    return False


async def _packs_of(own: GrantedTable, anybody: Policy, versions: FixedVersions) -> _Found:
    """Makes the packs of the versions' files, and gives their indexes if each file has one."""
    table = replace(own, grant=replace(own.grant, policy=anybody)).in_the_background()
    plan = await plan_change_copies(
        table, [OWN_READER], VersionRange(versions.first, versions.last)
    )
    if plan.file_count > _MOST_PACKS:
        return _Found()
    tasks, rewriter = await plan.tasks(), table.rewriter
    if not (tasks and all(task.pack_id for task in tasks)):
        return _Found()
    await rewriter.copies(tasks, plan.sources, None, PackPlanner(table, plan.latest).members)
    packs = await rewriter.packs(rewriter.store_name(plan.sources))
    indexes = [await packs.index(task.pack_id or "") for task in tasks]
    if None in indexes:
        return _Found()
    return _Found(pack=tasks[0].spec.pack, indexes=[*filter(None, indexes)])


async def _planned(table: GrantedTable, versions: FixedVersions) -> _Found:
    spec = ScanSpec(VersionRange(versions.first, versions.last), fixed=versions)
    scan = await plan_range(table.in_the_background(), spec, OWN_READER)
    return _Found(await threads.compute(lambda: any(len(each.files) for each in scan.files())))
