"""Long polls: waits for any commit, or for one that changes the recipient's own rows."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.own_changes import might_have_changed
from sharing_server.scan.reader import Reader
from sharing_server.scan.spec import FixedVersions

_OVERTIME_SECONDS = 5
"""How long after a poll's end its last commits may still be judged."""


@dataclass(frozen=True)
class Wait:
    """A request to wait until the table has passed a version."""

    after_version: int
    seconds: float
    for_own_changes: bool = False
    """Whether commits that have nothing for the recipient are to be passed over."""
    table_id: str | None = None
    """The id under which the recipient knows the table, if it says."""


class Admission(Protocol):
    """The access of a request that waits, which may change or end meanwhile."""

    async def renew(self) -> GrantedTable:
        """Admits the request again, or raises its refusal."""

    def is_outdated(self) -> bool:
        """Whether anybody's access has changed since `renew`. It is asked often."""


async def wait_past(table: GrantedTable, wait: Wait) -> bool:
    """Waits until the table passes a version, is replaced, or the time is up. True if it waited."""
    latest = await table.attempt(table.latest_snapshot)
    if latest.version > wait.after_version:
        return False
    async with table.limits.waiters.place():
        await _watch(table, latest, wait.after_version, wait.seconds)
    return True


@dataclass(frozen=True)
class Waited:
    """How a wait for a recipient's own changes has ended."""

    unchanged_until: int
    """The version up to which nothing concerns the recipient."""
    might_have_changed: bool
    """Whether something after that may. Otherwise the time is up."""


async def wait_for_own_change(admission: Admission, wait: Wait, reader: Reader) -> Waited:
    """Waits until something may have changed for the recipient, or the time is up."""
    end = time.monotonic() + wait.seconds
    table, judged = await admission.renew(), wait.after_version
    latest = await _latest(table, judged)
    generation, binding = latest.generation, table.grant.binding
    if wait.table_id not in (None, table.policy.table_id(latest.configuration.id)):
        return Waited(wait.after_version, might_have_changed=True)

    async with table.limits.waiters.place():
        while True:
            is_same = (latest.generation, table.grant.binding) == (generation, binding)
            if not is_same or latest.version < judged:
                return Waited(wait.after_version, might_have_changed=True)
            if latest.version > judged:
                versions = FixedVersions(latest.configuration.id, judged + 1, latest.version)
                patience = max(0, end - time.monotonic()) + _OVERTIME_SECONDS
                if await might_have_changed(table.within(patience), versions, reader):
                    return Waited(judged, might_have_changed=True)
                judged = latest.version
            if (seconds := end - time.monotonic()) <= 0 or table.tables.is_stopping:
                return Waited(judged, might_have_changed=False)
            await _watch(table, latest, judged, seconds, admission.is_outdated)
            table = await admission.renew()
            latest = await _latest(table, judged)


async def _latest(table: GrantedTable, at_least: int) -> LatestSnapshot:
    latest = await table.attempt(lambda: table.latest_snapshot(at_least))
    table.policy.require_readable(latest.version, latest.configuration)
    return latest


async def _watch(
    table: GrantedTable,
    latest: LatestSnapshot,
    version: int,
    seconds: float,
    is_called_off: Callable[[], bool] = lambda: False,
) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            watcher = table.tables.watcher(table.grant.table.location)
            interval = table.settings.watch_interval_seconds
            await watcher.wait_past(latest, version, interval, is_called_off)
