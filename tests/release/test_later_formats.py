"""What a later release has stored is refused with the reason, and left as it is.

The config, the admin database and derived logs are tried beside their other tests.
"""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.processes import eventually, run
from tests.support.push import FolderStore, add, in_state, reached, serve_orders

pytestmark = pytest.mark.slow


def as_version_2(content):
    return json.dumps(json.loads(content) | {"version": 2}).encode()


@pytest.mark.parametrize(
    ("pattern", "edit"),
    [("*.json", as_version_2), ("*.pack", lambda content: content[:-6] + b"\2\0PACK")],
    ids=["manifest", "pack"],
)
def test_copies(tenants, pattern, edit):
    tenants.append()
    tenants.serve().with_token("r0").query()
    (path,) = tenants.stored(pattern)
    path.write_bytes(later := edit(path.read_bytes()))
    refusal = tenants.serve().with_token("r1").query().refusal()
    assert "has format 2" in refusal and "upgrade the server" in refusal
    assert path.read_bytes() == later


def test_a_batch_of_usage_waits_for_its_release(administered):
    (spool := administered.folder / ".sharing-server/usage").mkdir(parents=True)
    (spool / "0.batch").write_text('{"version": 3}')
    server, acme = administered.serve_sales()
    acme.query("sales.eu.orders")
    eventually(lambda: server.admin.items("/usage", table="sales.eu.orders"))
    assert server.log.count("is left for a later release") == 1
    assert (spool / "0.batch").exists()


def test_the_ledger_and_the_jobs_tables(provider, work):
    (state := provider.folder / ".sharing-server").mkdir(exist_ok=True)
    (state / "ledger.json").write_text('{"version": 2}')
    assert "it has version 2" in run("serve", "-c", provider.path, folder=provider.folder).log
    (state / "ledger.json").unlink()
    with closing(sqlite3.connect(state / "jobs.sqlite")) as jobs:
        jobs.execute("PRAGMA user_version = 2")
    worker = work(provider.path)
    eventually(lambda: "has format 2" in worker.log)


def test_a_checkpoint_of_follow(provider):
    (provider.folder / "offset.json").write_text('{"version": 2}')
    url = provider.serve().with_token(provider.add("acme", 1)).url()
    command = run("follow", url, "--checkpoint", "offset.json", folder=provider.folder)
    assert (command.status, command.output) == (1, "")
    assert "written by a later release" in command.log


def test_a_destinations_journal(administered, tmp_path):
    with FolderStore(tmp_path / "store") as store:
        server, orders = serve_orders(administered)
        reached(server, path := add(server, store, "csv"), 0)
        entry = max(store.table("csv").glob("_sharing/*"))
        entry.write_bytes(later := gzip.compress(as_version_2(gzip.decompress(entry.read_bytes()))))
        orders.append((4, "a"))
        assert "of a newer release" in in_state(server, path, "failing")["lastError"]
        assert entry.read_bytes() == later
