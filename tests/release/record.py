"""Usage: python -m tests.release.record FOLDER

Has the code of this checkout write everything that users store, and lists its surface. Run it
once for each release, at that release's commit. What it wrote is never edited afterwards.

The tables are in a bucket, because their location is part of copies' paths and of tokens.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

import tests.conftest  # noqa: F401  It keeps cloud libraries on loopback.
from tests.release import surface
from tests.release.observations import TABLES, file_ids, listed_ids
from tests.release.record_administered import record_administered
from tests.support.features import HIDES, People
from tests.support.logs import CHANGE_FEED
from tests.support.minio import Minio, free_port
from tests.support.processes import run
from tests.support.servers import Server

CONFIG = """\
version: 1
host: 127.0.0.1
listen: 127.0.0.1
port: {port}
stateDir: state
rewriteLocation: copies
authorization: {{bearerToken: test-token, shares: [s]}}
# A century, so that what was issued can be tried for as long.
preSignedUrlTimeoutSeconds: 3155760000
queryTablePageTokenTtlMs: 3155760000000
refreshTokenTtlMs: 3155760000000
storage:
- {{prefix: "s3://lake", proxy: true}}
shares:
- name: s
  schemas:
  - name: d
    tableDefaults: {{historyShared: true}}
    tables:
    - {{name: orders, location: "s3://lake/release/orders"}}
    - {{name: people, location: "s3://lake/release/people"}}
    - name: sliced
      location: s3://lake/release/people
      partitionFilter: {{country: "${{recipient.tenant}}"}}
    - name: redacted
      location: s3://lake/release/people
      hideColumns: {hideColumns}
      rowFilter: "{rowFilter}"
  - name: found
    discover: s3://lake/release/more
    tableDefaults: {{historyShared: true}}
"""


def write_tables(lake):
    People(lake / "people")
    for ids in ([1, 2], [3], [4, 5]):
        rows = pa.table({"id": ids, "item": [f"item {id}" for id in ids]})
        write_deltalake(lake / "orders", rows, mode="append", configuration=CHANGE_FEED)
    DeltaTable(lake / "orders").delete("id = 2")
    DeltaTable(lake / "orders").update({"item": "'other'"}, predicate="id = 4")
    shutil.copytree(lake / "orders", lake / "more/orders")


def record(folder, minio):
    def call(*arguments):
        command = run(*arguments, folder=folder, env=minio.env)
        assert command.status == 0, command.log

    write_tables(folder / "lake")
    minio.upload(folder / "lake", "release")
    (folder / "config.yaml").write_text(CONFIG.format(port=free_port(), **HIDES))
    grants = ("--share", "s", "--property", "tenant=DE", "--expires", "never")
    call("recipient", "add", "acme", *grants, "--allow-ip", "127.0.0.0/8")
    call("recipient", "add", "globex", *grants, "--oauth")
    server = Server(["serve", "-c", "config.yaml"], folder, minio.env)
    try:
        acme = server.with_token(
            json.loads((folder / "profiles/acme.share").read_text())["bearerToken"]
        )
        seen = {"listed": listed_ids(acme), "files": {t: file_ids(acme, t) for t in TABLES}}
        seen["issued"] = {
            name: {
                "pageToken": caller.query("orders", maxFiles=1).end["nextPageToken"],
                "refreshToken": caller.query("orders", includeRefreshToken=True).end[
                    "refreshToken"
                ],
                "changesToken": caller.changes("orders", startingVersion=0, maxFiles=1).end[
                    "nextPageToken"
                ],
                "url": caller.query("orders").files[0]["url"],
            }
            for name, caller in (("default", server), ("acme", acme))
        }
        follow = ("follow", "profiles/acme.share#s.d.orders", "--available-now")
        call(*follow, "--checkpoint", "checkpoint.json")
        call(*follow, "--mirror", "mirror")
    finally:
        server.stop()
    (folder / "recipients/.lock").unlink(missing_ok=True)
    return seen


if __name__ == "__main__":
    target = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        store, provider = Minio(Path(scratch)), Path(scratch, "provider")
        try:
            results = {"seen": record(provider, store)}
            results["administered"] = record_administered(provider / "administered", store)
        finally:
            store.stop()
        for commit in provider.glob("**/mirror/_delta_log/*.json"):  # Each says where it was made.
            commit.write_text(commit.read_text().replace(scratch, ""))
        shutil.copytree(provider, target / "stored")
        results["surface"] = surface.describe(Path(scratch))
    for name, values in results.items():
        (target / f"{name}.json").write_text(json.dumps(values, indent=1) + "\n")
