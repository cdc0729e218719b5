"""Makes copies before recipients ask for them, and removes those that nobody needs."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

from sharing_server.access.recipient import Recipient
from sharing_server.errors import Forbidden, InvalidRequest, SharingError, Unsupported
from sharing_server.rewrite.pruning import prune
from sharing_server.rewrite.rewriter import Job
from sharing_server.scan.copy_plans import plan_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.planner import plan_range
from sharing_server.scan.reader import Reader
from sharing_server.scan.spec import ScanSpec, VersionRange
from sharing_server.state import ServerState


@dataclass(frozen=True)
class CopyTarget:
    """A table under one policy. All recipients with that policy share its copies."""

    table: GrantedTable

    def __str__(self) -> str:
        grant = self.table.grant
        is_personal = grant.policy.fingerprint and grant.recipient.name
        return f"{grant.table} for {grant.recipient.name}" if is_personal else str(grant.table)

    @property
    def key(self) -> str:
        return f"{self.table.grant.table}{self.table.policy.fingerprint}"

    @property
    def reader(self) -> Reader:
        """Under a redaction all clients get copies. Otherwise the least able one needs the most."""
        return Reader(frozenset({"timestampntz"}) if self.table.policy.redaction else None)


@dataclass(frozen=True)
class Prewarming:
    """The copying of one target's latest version."""

    version: int
    job: Job | None = None
    """Under way; None if there is nothing to copy."""
    obstacle: str | None = None
    """Why no copy would help the clients that cannot read the originals."""


@dataclass(frozen=True)
class Pruning:
    """How many copies were kept, marked and removed, and which targets could not be read."""

    counts: Counter[str]
    failures: list[tuple[CopyTarget, SharingError]]


async def copy_targets(state: ServerState) -> list[CopyTarget]:
    """Every table under every known policy. Federated recipients cannot be listed."""
    named = filter(None, map(state.authenticator.named, state.authenticator.names))
    found: dict[str, CopyTarget] = {}
    for recipient in (Recipient("", state.shares), *named):
        for table in [t for share in recipient.shares.values() for t in await share.tables()]:
            with suppress(Forbidden):  # It lacks a property.
                grant = await recipient.grant(table.share, table.schema, table.name)
                if "url" in table.options.access_modes:
                    target = CopyTarget(state.granted_table(grant).without_deadline())
                    found.setdefault(target.key, target)
    return list(found.values())


async def prewarm(target: CopyTarget) -> Prewarming:
    """Starts making the copies of the latest version."""
    plan, rewriter = await plan_copies(target.table, target.reader), target.table.rewriter
    assert rewriter
    job = await rewriter.start(plan.tasks, plan.sources) if plan.tasks else None
    return Prewarming(plan.version, job, plan.obstacle)


async def prewarm_changes(target: CopyTarget, first: int, last: int) -> None:
    """Makes the copies of some commits, for streams and the change feed where there are such."""
    for change_feed in (False, True):
        with suppress(InvalidRequest, Unsupported):
            spec = ScanSpec(VersionRange(first, last, change_feed))
            await plan_range(target.table, spec, target.reader)


async def prune_copies(state: ServerState) -> Pruning:
    """Marks the copies that no latest version needs, and removes those marked long enough ago."""
    rewriter, failures = state.rewriter, []
    assert rewriter
    wanted: dict[str, set[str]] = defaultdict(set)
    for target in await copy_targets(state):
        try:
            plan = await plan_copies(target.table, target.reader)
            if plan.tasks:
                wanted[rewriter.store_name(plan.sources)].update(task.id for task in plan.tasks)
        except SharingError as error:
            failures.append((target, error))
    lifetime, counts = state.settings.pre_signed_url_timeout_seconds, Counter[str]()
    for name in await rewriter.store_names():
        counts += await prune(await rewriter.store(name), wanted[name], lifetime)
    return Pruning(counts, failures)
