"""Pins the one version that a reply is about."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sharing_server.delta.commit_times import moment_of
from sharing_server.delta.definition import Definition
from sharing_server.delta.selection import Selection, Totals
from sharing_server.delta.table import Head
from sharing_server.delta.totals import totals_at
from sharing_server.policy.confinement import require_confined
from sharing_server.policy.policy import Policy
from sharing_server.protocol.call import Call
from sharing_server.protocol.query import At, Wait


@dataclass(frozen=True)
class Pinned:
    head: Head
    version: int
    definition: Definition
    policy: Policy

    def __post_init__(self) -> None:
        self.policy.require_readable(self.version, self.definition)

    async def files(self) -> Selection:
        """Those that the recipient may see."""
        files = await self.head.log.files(self.version)
        if not self.policy.slice:
            return files
        return await asyncio.to_thread(
            files.where, lambda b: self.policy.slice.mask(b, self.definition)
        )

    async def confined_files(self) -> Selection:
        """The same, fit to be signed or read."""
        files = await self.files()
        await asyncio.to_thread(require_confined, files, self.policy)
        return files

    async def totals(self) -> Totals:
        if self.policy.slice:
            return (await self.files()).totals()
        return await totals_at(self.head.log, self.version)


async def table_version(call: Call, starting: datetime | None) -> int:
    """The latest version, or the first one committed at or after a moment."""
    if starting is None:
        return (await pin(call, None)).version
    call.grant.policy.require_history()
    head = await call.whole_history(await call.head(starting))
    version = await head.times.first_from(starting)
    call.grant.policy.require_version(version)
    return version


async def wait_for_commit(call: Call, head: Head, wait: Wait) -> None:
    watcher = call.tables.watcher(call.grant.table.location)
    with suppress(TimeoutError):
        async with call.allowance.waiters.place(), asyncio.timeout(wait.seconds):
            await watcher.wait_past(head, wait.after_version, call.settings.watch_interval_seconds)


async def pin(call: Call, at: At | None) -> Pinned:
    if at is None:
        head = await call.head()
        return Pinned(head, head.version, head.definition, call.grant.policy)
    call.grant.policy.require_history()
    if isinstance(at, int):
        return await pin_version(call, at)

    head = await call.whole_history(await call.head(at))
    # Clients refresh URLs by asking again, so a moment must always mean the same version.
    if at > moment_of(await head.times.of(head.version)):
        raise await head.times.after_latest(at)
    return await _pinned(call, head, await head.times.last_until(at))


async def pin_version(call: Call, version: int) -> Pinned:
    """Also for the version in a token, which is good even where history is not shared."""
    return await _pinned(call, await call.head(version), version)


async def _pinned(call: Call, head: Head, version: int) -> Pinned:
    head = await call.history(head, version, version)
    return Pinned(head, version, await head.log.definition(version), call.grant.policy)
