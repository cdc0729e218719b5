"""The tables that are kept open are bounded in bytes."""

import asyncio
import gc
import weakref

from sharing_server.catalogs import registry
from sharing_server.config.settings import Settings
from sharing_server.storage.location import Location
from tests.support.logs import Log
from tests.support.processes import soon


async def test_tables_used_longest_ago_are_closed_unless_somebody_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_TRIM_SECONDS", -1)
    tables = registry.TableRegistry(
        Settings.from_values({"version": 1, "cacheBytes": 1 << 20}, tmp_path)
    )
    logs = {name: Log(tmp_path / name) for name in ("idle", "busy", "awaited")}
    idle, busy, awaited = (Location.parse(str(log)) for log in logs.values())
    snapshots = [await tables.at(place).latest_snapshot() for place in (idle, busy, awaited)]

    async def wait():
        await tables.watcher(awaited).wait_past(snapshots[2], 0, 0.01)

    waiting = asyncio.create_task(wait())
    await soon(lambda: tables.watcher(awaited).has_waiters)
    gone, cached = weakref.ref(tables.at(idle)), tables.cache.nbytes

    for number in range(400):
        tables.at(Location.parse(f"/absent/{number}"))
        assert tables.at(busy).is_open
    gc.collect()
    assert (gone(), tables.cache.nbytes < cached) == (None, True)
    assert tables.at(awaited).is_open
    logs["awaited"].append(1), logs["idle"].append(1)
    await waiting
    assert (await tables.at(idle).latest_snapshot()).version == 1
