"""Two replicas on PostgreSQL share the jobs, and one goes on where the other stops."""

import asyncio
import os
import signal
from functools import partial
from pathlib import Path

import psycopg
import pytest

from sharing_server.rewrite.store import CopyStore
from tests.support.processes import eventually
from tests.support.tenants import Tenants, caught_up, job

COPIES = "copies:s.d.t"


def held_before_publishing(flag):
    """To `prepare` a worker: while a file exists, it waits between a pack and its manifest."""
    create = CopyStore._create_manifest

    async def create_later(*arguments):
        while Path(flag).exists():
            await asyncio.sleep(0.02)
        return await create(*arguments)

    CopyStore._create_manifest = create_later


@pytest.fixture
def tenants(start, tmp_path, postgres):
    tenants = Tenants(tmp_path, start, postgres.new_database())
    tenants.table["historyShared"] = False
    tenants.save(jobs={"enabled": False, "leaseSeconds": 2}, watchIntervalSeconds=0.05)
    tenants.append()
    return tenants


@pytest.fixture
def stuck(tenants, work):
    """Gives two servers, and the worker of the first, which is in the middle of a run."""
    servers = [tenants.serve("--state-dir", name) for name in "ab"]
    flag = tenants.folder / "hold"
    worker = work(tenants.path, "--state-dir", "a", prepare=partial(held_before_publishing, flag))
    servers[1].with_token("r0").query()
    caught_up(servers[0], 0, ["copies"])
    flag.touch()
    tenants.append()
    eventually(lambda: len(tenants.stored("*.pack")) == 2)
    assert job(servers[1], COPIES)["worker"] in worker.log
    return servers, worker


def assert_all_rows_are_right(tenants, servers):
    for server in servers:
        for n in range(5):
            assert server.with_token(f"r{n}").rows() == tenants.expected(n)


def test_a_living_holder_keeps_its_lease_and_a_killed_one_loses_it(tenants, stuck, work):
    servers, holder = stuck
    other = work(tenants.path, "--state-dir", "b")
    eventually(lambda: "Running the jobs" in other.log)
    renewals = set()
    with psycopg.connect(tenants.config["database"], autocommit=True) as database:
        query = (
            "SELECT leased_until FROM jobs WHERE holder IS NOT NULL AND progress LIKE '%audience%'"
        )
        eventually(lambda: renewals.update(database.execute(query)) or len(renewals) > 5)
    assert job(servers[1], COPIES)["worker"] in holder.log
    assert len(tenants.stored("*.pack")) == 2

    holder.kill()
    caught_up(servers[1], 1, ["copies"])
    assert len(tenants.stored("*.json")) == 2
    assert_all_rows_are_right(tenants, servers)


def test_a_holder_that_only_seemed_dead_undoes_nothing(tenants, stuck, work):
    servers, holder = stuck
    os.kill(holder.process.pid, signal.SIGSTOP)
    other = work(tenants.path, "--state-dir", "b")
    caught_up(servers[1], tenants.append(), ["copies"])
    manifests = {path: path.read_bytes() for path in tenants.stored("*.json")}
    other.stop()

    (tenants.folder / "hold").unlink()
    os.kill(holder.process.pid, signal.SIGCONT)
    eventually(lambda: f"taken over the job {COPIES}" in holder.log)
    eventually(lambda: len(tenants.stored("*.pack")) == 3)  # It has removed its own.
    assert {path: path.read_bytes() for path in tenants.stored("*.json")} == manifests
    assert job(servers[0], COPIES)["version"] == 2
    caught_up(servers[0], tenants.append(), ["copies"])
    assert_all_rows_are_right(tenants, servers)


@pytest.mark.parametrize(
    ("state_dir", "lease_seconds"),
    [pytest.param("a", 3600, id="its own"), pytest.param("b", 2, id="by a clock that was ahead")],
)
def test_a_worker_does_not_wait_for_a_dead_ones_lease(
    tenants, stuck, work, state_dir, lease_seconds
):
    servers, holder = stuck
    holder.kill()
    with psycopg.connect(tenants.config["database"], autocommit=True) as database:
        database.execute(
            "UPDATE jobs SET leased_until = leased_until + 3600 WHERE holder IS NOT NULL"
        )
    tenants.save(jobs={"enabled": False, "leaseSeconds": lease_seconds})
    work(tenants.path, "--state-dir", state_dir)
    caught_up(servers[0], 1, ["copies"])


def test_replicas_with_folders_of_their_own_each_prepare_theirs(tenants):
    tenants.save(rewriteLocation=None, jobs={"enabled": True})
    servers = [tenants.serve("--state-dir", name) for name in "ab"]
    servers[0].with_token("r0").query()
    version = tenants.append()
    for name, server in zip("ab", servers, strict=True):
        caught_up(server, version, ["copies"])
        assert len([*tenants.folder.glob(f"{name}/copies/v1/*/copies/*.pack")]) == 2
