"""Works out which packs and copies some targets need, without planning for each tenant.

One plan `for_anybody` names the packs. Only a tenant that those leave out gets a plan of its own.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from sharing_server import threads
from sharing_server.errors import SharingError
from sharing_server.jobs.targets import CopyTarget
from sharing_server.policy.redaction import Redaction
from sharing_server.rewrite.pack_spec import PackMember, PackSpec
from sharing_server.rewrite.packs import Packs
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.scan.copy_plans import CopyPlan, tasks_in_parts
from sharing_server.scan.granted_table import GrantedTable

MakePlan = Callable[[GrantedTable], Awaitable[CopyPlan]]


@dataclass(frozen=True)
class PackNeed:
    """One pack that a target needs, as the store has it now."""

    task: CopyTask
    members: Sequence[PackMember]
    """All of the table's known recipients that a pack can serve."""
    left_out: frozenset[str] | None
    """The keys of those whose slices it lacks. None if there is no such pack."""
    lacking: int = 0
    """How many of them it does not know of."""
    has_strangers: bool = False
    """Whether it has hashes for a recipient that is gone."""


@dataclass
class Needs:
    """The plans of some targets. Each adds to it in two steps, between which packs can be made."""

    make_plan: MakePlan
    plans: list[tuple[CopyTarget, CopyPlan]] = field(default_factory=list)
    """The plans for copies that are files of their own."""
    failures: list[tuple[CopyTarget, SharingError]] = field(default_factory=list)

    async def plan(self, target: CopyTarget) -> CopyPlan | None:
        """Plans one target, or notes why that fails."""
        try:
            return await self.make_plan(target.table)
        except SharingError as error:
            self.failures.append((target, error))
            return None

    async def add(self, target: CopyTarget, keys: pa.Array | None = None) -> None:
        """Adds the plan of a target without members, for some originals or else for all."""
        if plan := await self.plan(target):
            self.plans.append(
                (target, plan if keys is None else await threads.compute(plan.among, keys))
            )

    async def add_members(self, target: CopyTarget, plan: CopyPlan) -> AsyncIterator[PackNeed]:
        """Yields a target's packs, and then adds the plans of the members that they leave out.

        A pack is looked at again once it has been yielded, so the caller may replace it.
        """
        places, rewriter = _Places(target), target.table.rewriter
        packs = await rewriter.packs(rewriter.store_name(plan.sources))
        lacks_all, lacks_some, left_out = set[str](), set[str](), set[str]()
        async for (tasks,) in tasks_in_parts([plan]):
            await packs.survey(
                [t for t in tasks if t.pack_id and not packs.store.recall(t.pack_id)]
            )
            for task in tasks:
                need = None
                if task.spec.pack:
                    need = await _need_of(task, await places.under(task.spec.pack), packs)
                    yield need
                    if need.has_strangers or need.lacking:
                        need = await _need_of(task, need.members, packs)
                if need is None or need.left_out is None:
                    lacks_all.add(task.key)
                elif need.left_out:
                    lacks_some.add(task.key)
                    left_out |= need.left_out
        for_all, for_some = (pa.array(k, pa.string()) for k in (lacks_all, lacks_all | lacks_some))
        for member in target.members or ():
            if (place := places.of(member)) is None and (lacks_all or places.are_known):
                await self.add(member)
            elif len(keys := for_some if place and place.key in left_out else for_all):
                await self.add(member, keys)


async def wanted_ids(targets: Sequence[CopyTarget], needs: Needs, stored: set[str]) -> set[str]:
    """Gives those of the `stored` ids that some targets need. Failures are left in `needs`."""
    wanted = set()
    for target in targets:
        if target.members is None:
            await needs.add(target)
        elif plan := await needs.plan(target):
            async for need in needs.add_members(target, plan):
                if need.task.pack_id and not need.has_strangers:
                    wanted.add(need.task.pack_id)
    async for part in tasks_in_parts([plan for _, plan in needs.plans]):
        wanted |= stored.intersection(task.id for tasks in part for task in tasks)
    return wanted & stored


class _Places:
    """The places of a table's recipients in packs, under the spec that was last asked about."""

    def __init__(self, target: CopyTarget) -> None:
        self._table, self._digest = target.table, ""
        self._places: dict[Redaction, PackMember | None] = {}
        self._members: list[PackMember] = []

    @property
    def are_known(self) -> bool:
        return bool(self._digest)

    async def under(self, spec: PackSpec) -> list[PackMember]:
        if spec.digest != self._digest:
            peers = await self._table.peers()
            self._places = await threads.compute(lambda: {r: spec.member_for(r) for r in peers})
            self._members = [*dict.fromkeys(filter(None, self._places.values()))]
            self._digest = spec.digest
        return self._members

    def of(self, member: CopyTarget) -> PackMember | None:
        """Gives a member's place, or None if no one slice has all of its rows."""
        return self._places.get(member.table.policy.redaction)


async def _need_of(task: CopyTask, members: Sequence[PackMember], packs: Packs) -> PackNeed:
    assert task.pack_id and task.spec.pack
    if (index := await packs.peek(task.pack_id)) is None:
        return PackNeed(task, members, None)
    if index.holds_all_slices:
        return PackNeed(task, members, frozenset())
    held, keys = await threads.compute(index.keys), {member.key for member in members}
    left_out = frozenset(key for key in keys if not held.get(key, index.names_all_values))
    if not task.spec.pack.is_by_member:
        return PackNeed(task, members, left_out)
    return PackNeed(task, members, left_out, len(keys - held.keys()), bool(held.keys() - keys))
