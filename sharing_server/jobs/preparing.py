"""Makes copies before recipients ask for them, and removes those that nobody needs."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sharing_server.access.recipient import Recipient
from sharing_server.errors import Forbidden, InvalidRequest, SharingError, Unsupported
from sharing_server.rewrite.cluster import Cluster
from sharing_server.rewrite.pruning import prune
from sharing_server.rewrite.tasks import CopyTask
from sharing_server.scan.copy_plans import CopyPlan, least_able_readers, plan_copies, tasks_in_parts
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import plan_range
from sharing_server.scan.spec import ScanSpec, VersionRange
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

ReportProgress = Callable[[str, int, int], None]
"""A callback for a table's name, how many of the copies in hand are ready, and their total."""

_PROGRESS_SECONDS = 0.2


@dataclass(frozen=True)
class CopyTarget:
    """A table under one policy. All recipients with that policy share its copies."""

    table: GrantedTable

    def __str__(self) -> str:
        grant = self.table.grant
        is_personal = grant.policy.fingerprint and grant.recipient.name
        return f"{grant.table} for {grant.recipient.name}" if is_personal else str(grant.table)

    @property
    def location(self) -> Location:
        return self.table.grant.table.location

    @property
    def key(self) -> str:
        return f"{self.table.grant.table}{self.table.policy.fingerprint}"


@dataclass(frozen=True)
class Prepared:
    """The copies of one target's latest version."""

    version: int
    files: int
    obstacle: str | None
    """Why no copy would help the clients that cannot read the originals."""


@dataclass(frozen=True)
class Pruning:
    """How many copies were kept, marked and removed, and which targets could not be read."""

    counts: Counter[str]
    failures: list[tuple[CopyTarget, SharingError]]


async def copy_targets(state: ServerState) -> list[CopyTarget]:
    """Lists every table under every known policy. Federated recipients cannot be listed."""
    named = filter(None, map(state.authenticator.named, state.authenticator.names))
    found: dict[str, CopyTarget] = {}
    for recipient in (Recipient("", state.shares), *named):
        for table in [t for share in recipient.shares.values() for t in await share.tables()]:
            with suppress(Forbidden):  # It lacks a property.
                grant = await recipient.grant(table.share, table.schema, table.name)
                is_for_nobody = table.options.hashes and not recipient.name
                if "url" in table.options.access_modes and not is_for_nobody:
                    target = CopyTarget(state.granted_table(grant).without_deadline())
                    found.setdefault(target.key, target)
    return list(found.values())


async def plans_of(
    targets: Sequence[CopyTarget],
) -> tuple[list[tuple[CopyTarget, CopyPlan]], list[tuple[CopyTarget, SharingError]]]:
    """Plans each target's copies, and gives the plans and the failures apart."""
    plans, failures = [], []
    for target in targets:
        try:
            plans.append((target, await plan_copies(target.table)))
        except SharingError as error:
            failures.append((target, error))
    return plans, failures


async def prepare_copies(
    targets: Sequence[CopyTarget], progress: ReportProgress, cluster: Cluster | None = None
) -> AsyncIterator[tuple[CopyTarget, Prepared | SharingError]]:
    """Makes the copies of the latest versions. Each file is read once for all of its targets."""
    tables = defaultdict(list)
    for target in targets:
        shared = target.table.grant.table
        tables[shared.location, shared.options.auxiliary_locations].append(target)
    for alike in tables.values():
        planned, failures = await plans_of(alike)
        for failure in failures:
            yield failure
        groups = [planned] if planned else []
        for group in groups:
            try:
                counts = await _make(group, progress, cluster)
            except SharingError as error:
                if len(group) == 1:
                    yield group[0][0], error
                else:  # One by one, as the file at fault may concern only some of them.
                    groups += [[each] for each in group]
            else:
                for (target, plan), count in zip(group, counts, strict=True):
                    yield target, Prepared(plan.version, count, plan.obstacle)


async def _make(
    planned: Sequence[tuple[CopyTarget, CopyPlan]],
    progress: ReportProgress,
    cluster: Cluster | None,
) -> list[int]:
    """Makes the copies of some plans for one table, and gives how many files each plan has."""
    table, sources = planned[0][0].table, planned[0][1].sources
    rewriter, shared, counts = table.rewriter, table.grant.table, [0] * len(planned)

    async def here(tasks: Sequence[CopyTask]) -> AsyncIterator[int]:
        job = await rewriter.start(tasks, sources)
        while not (await asyncio.wait([job.task], timeout=_PROGRESS_SECONDS))[0]:
            yield len(job.copies)
        job.task.result()
        yield job.total

    async for part in tasks_in_parts([plan for _, plan in planned]):
        counts = [count + len(own) for count, own in zip(counts, part, strict=True)]
        if tasks := [*{task.id: task for own in part for task in own}.values()]:
            async for ready in (
                cluster.copy(tasks, shared.location, sources, rewriter, table.settings)
                if cluster
                else here(tasks)
            ):
                progress(str(shared), ready, len(tasks))
    return counts


async def prepare_changes(target: CopyTarget, first: int, last: int) -> None:
    """Makes the copies of some commits, for streams and the change feed where there are such."""
    for reader in least_able_readers(target.table):
        for change_feed in (False, True):
            with suppress(InvalidRequest, Unsupported):
                spec = ScanSpec(VersionRange(first, last, change_feed))
                await plan_range(target.table, spec, reader)


async def prune_copies(state: ServerState) -> Pruning:
    """Marks the copies that no latest version needs, and removes those marked long enough ago.

    A table that cannot be planned is left alone, under all its policies.
    """
    rewriter = state.rewriter
    wanted: dict[str, set[str]] = defaultdict(set)
    planned, failures = await plans_of(await copy_targets(state))
    for target, plan in planned:
        try:
            async for (tasks,) in tasks_in_parts([plan]):
                if tasks:
                    wanted[rewriter.store_name(plan.sources)].update(task.id for task in tasks)
        except SharingError as error:
            failures.append((target, error))
    names = set(await rewriter.store_names())
    schemas = (schema for share in state.shares.values() for schema in share.schemas.values())
    has_unknown_tables = any(schema.faults for schema in schemas)
    unplanned = {await _store_name(state, target) for target, _ in failures}
    if has_unknown_tables or None in unplanned:  # Any folder may be such a table's.
        names &= wanted.keys()
    lifetime, counts = state.settings.pre_signed_url_timeout_seconds, Counter[str]()
    for name in sorted(names - unplanned):
        counts += await prune(await rewriter.store(name), wanted[name], lifetime)
    return Pruning(counts, failures)


async def _store_name(state: ServerState, target: CopyTarget) -> str | None:
    """Names the folder of a target's copies. None if only a catalog could, and that fails."""
    try:
        return state.rewriter.store_name([await state.tables.folder(target.location)])
    except SharingError:
        return None
