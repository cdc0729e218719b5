"""Makes packs and copies before recipients ask for them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from sharing_server import threads
from sharing_server.errors import InvalidRequest, SharingError, Unavailable, Unsupported
from sharing_server.jobs.needs import MakePlan, Needs
from sharing_server.jobs.targets import CopyTarget
from sharing_server.rewrite.cluster import Cluster
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.rows.table_files import FileGone
from sharing_server.scan.copy_plans import CopyPlan, plan_change_copies, tasks_in_parts
from sharing_server.scan.pack_planner import PackPlanner
from sharing_server.scan.reader import Reader
from sharing_server.scan.spec import VersionRange

ReportProgress = Callable[[str, int, int], None]
"""A callback for a table's name, how many of the copies in hand are ready, and their total."""
ChooseCluster = Callable[[int], Awaitable[Cluster | None]]
"""A function for the cluster that is to copy so many bytes of originals, or None for none."""

_PROGRESS_SECONDS = 0.2
_SHARE_THAT_A_PACK_MAY_LACK = 0.1


@dataclass(frozen=True)
class Prepared:
    """The copies of one target's latest version."""

    version: int
    files: int
    obstacle: str | None
    """Why no copy would help the clients that cannot read the originals."""


Outcomes = AsyncIterator[tuple[CopyTarget, Prepared | SharingError]]


@dataclass(frozen=True)
class Preparer:
    """Makes what some plans call for, here or on a cluster."""

    choose_cluster: ChooseCluster | None = None
    progress: ReportProgress = lambda table, ready, total: None
    leaves_room: bool = False
    """Whether it refuses work that could push all else out of a replica's own folder of copies."""

    async def prepare(self, targets: Sequence[CopyTarget], make_plan: MakePlan) -> Outcomes:
        """Makes each target's packs or copies. A file is read once for all that get the latter."""
        tables = defaultdict(list)
        for target in targets:
            shared = target.table.grant.table
            tables[shared.location, shared.options.auxiliary_locations].append(target)
        for alike in tables.values():
            needs = Needs(make_plan)
            for target in alike:
                if target.members is None:
                    await needs.add(target)
                elif plan := await needs.plan(target):
                    try:
                        if count := await self._make_packs(target, plan, needs):
                            yield target, Prepared(plan.version, count, None)
                    except SharingError as error:
                        yield target, error
            for failure in needs.failures:
                yield failure
            async for outcome in self._make_copies(needs.plans):
                yield outcome

    async def prepare_changes(
        self, targets: Sequence[CopyTarget], readers: Sequence[Reader], asked: VersionRange
    ) -> Outcomes:
        """Does the same for a range of commits. A range that would be refused needs nothing."""
        make_plan = partial(plan_change_copies, readers=readers, asked=asked)
        async for target, outcome in self.prepare(targets, make_plan):
            if not isinstance(outcome, InvalidRequest | Unsupported | FileGone):
                yield target, outcome

    async def _make_packs(self, target: CopyTarget, plan: CopyPlan, needs: Needs) -> int:
        """Makes a target's packs, notes which members they leave out, and gives their number."""
        rewriter, planner, count = target.table.rewriter, PackPlanner(target.table, plan.latest), 0
        async for (tasks,) in tasks_in_parts([plan]):
            specs = {task.spec.pack.digest: task.spec.pack for task in tasks if task.spec.pack}
            wanted = {key for key, spec in specs.items() if await planner.members(spec) is not None}
            packs = [task for task in tasks if task.spec.pack and task.spec.pack.digest in wanted]
            missing = await rewriter.missing(packs, plan.sources)
            await self._make(await _never_copied(missing, target, needs), target, plan)
        async for need in needs.add_members(target, plan):
            count += need.left_out is not None
            if need.has_strangers or need.lacking > _SHARE_THAT_A_PACK_MAY_LACK * len(need.members):
                await rewriter.repack(need.task, plan.sources, need.members)
        return count

    async def _make_copies(self, planned: Sequence[tuple[CopyTarget, CopyPlan]]) -> Outcomes:
        groups = [planned] if planned else []
        for group in groups:
            counts = [0] * len(group)
            try:
                async for part in tasks_in_parts([plan for _, plan in group]):
                    counts = [count + len(own) for count, own in zip(counts, part, strict=True)]
                    await self._make([*{t.id: t for own in part for t in own}.values()], *group[0])
            except SharingError as error:
                if len(group) == 1 or isinstance(error, Unavailable):
                    for target, _ in group:
                        yield target, error
                else:  # One by one, as the file at fault may concern only some of them.
                    groups += [[each] for each in group]
            else:
                for (target, plan), count in zip(group, counts, strict=True):
                    yield target, Prepared(plan.version, count, plan.obstacle)

    async def _make(self, tasks: Sequence[CopyTask], target: CopyTarget, plan: CopyPlan) -> None:
        table, sources = target.table, plan.sources
        if not (missing := await table.rewriter.missing(tasks, sources)):
            return
        members = PackPlanner(table, plan.latest).members
        if self.leaves_room:
            contents = {(task.key, task.spec.content_digest): task.size for task in tasks}
            table.rewriter.require_room(2 * sum(contents.values()))

        async def here() -> AsyncIterator[int]:
            job = await table.rewriter.start(tasks, sources, members)
            while not (await asyncio.wait([job.task], timeout=_PROGRESS_SECONDS))[0]:
                yield len(job.copies)
            job.task.result()
            yield job.total

        steps, location = here(), table.grant.table.location
        size = sum({task.key: task.size for task in missing}.values())
        if self.choose_cluster and (cluster := await self.choose_cluster(size)):
            steps = cluster.copy(tasks, location, sources, table.rewriter, members)
        async for ready in steps:
            self.progress(str(table.grant.table), ready, len(tasks))


async def _never_copied(
    packs: Sequence[CopyTask], target: CopyTarget, needs: Needs
) -> Sequence[CopyTask]:
    """Leaves out the packs of files of which the first member has a copy of its own.

    So may all. Such a pack is made only once a member is found to have none.
    """
    copied: set[str] = set()
    if packs and target.members:
        with suppress(SharingError):
            member = target.members[0]
            keys = pa.array([task.key for task in packs], pa.string())
            plan = await threads.compute((await needs.make_plan(member.table)).among, keys)
            own = await plan.tasks()
            lacking = await member.table.rewriter.missing(own, plan.sources)
            copied = {task.key for task in own} - {task.key for task in lacking}
    return [task for task in packs if task.key not in copied]
