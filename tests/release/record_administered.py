"""Has a server with a database write all that it stores, for `record.py`.

The secrets that it hands out last a century, so that they can be tried for as long.
"""

import json
import sqlite3
from contextlib import closing

import requests

from tests.release.observations import file_ids, iceberg_ids
from tests.support.administered import ADMIN, AdminApi, table_path
from tests.support.features import HIDES
from tests.support.gateway import Bucket, access_of
from tests.support.minio import free_port
from tests.support.processes import eventually, run
from tests.support.servers import Server

CONFIG = """\
version: 1
host: 127.0.0.1
listen: 127.0.0.1
port: {port}
stateDir: state
database: sqlite:///admin.sqlite
rewriteLocation: copies
maskKey: the-mask-key-of-a-recorded-release
selfRotation: true
preSignedUrlTimeoutSeconds: 3155760000
admin:
  port: 0
  tokens: [{{name: ops, token: "{admin}", role: admin}}]
  allowedLocations: ["s3://lake/release"]
storage:
- {{prefix: "s3://lake", proxy: true}}
"""
PEOPLE, ORDERS = "s3://lake/release/people", "s3://lake/release/orders"
TABLES = {
    "people": {"location": PEOPLE},
    "recent": {"location": PEOPLE, "startVersion": 3},
    "filtered": {"location": PEOPLE, **HIDES},
    "hashed": {"location": ORDERS, "maskColumns": {"item": "hash"}},
}
_GRANTS = {"shares": ["s"], "properties": {"tenant": "DE"}}
_FOREVER = {"expires": "90d", "secretExpires": "never"}


def record_administered(folder, minio):
    def call(*arguments):
        command = run(*arguments, folder=folder, env=minio.env)
        assert command.status == 0, command.log

    (folder / "recipients").mkdir(parents=True)
    (folder / "recipients/by-hand.yaml").write_text(json.dumps({"version": 1} | _GRANTS))
    (folder / "config.yaml").write_text(CONFIG.format(port=free_port(), admin=ADMIN))
    server = Server(["serve", "-c", "config.yaml"], folder, minio.env)
    try:
        seen = _record_access(server, AdminApi(server), call)
        seen |= _record_reads(server.with_token(seen["secrets"]["acme"]), call)
        seen |= _record_records(AdminApi(server))
    finally:
        server.stop()
    with closing(sqlite3.connect(folder / "admin.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for name in ("recipients/.lock", "admin.sqlite.lock", "admin.sqlite.reserve"):
        (folder / name).unlink(missing_ok=True)
    return seen


def _record_access(server, admin, call):
    def issued(name, **rotation):
        reply = admin.post(f"/recipients/{name}/rotate", expires="never", **rotation)
        return reply["profile"]["bearerToken"]

    admin.put("/shares/s", comment="Stored", exempt=["d.people", "d.recent", "d.hashed"])
    admin.put("/shares/other")
    admin.put("/shares/s/schemas/d", tableDefaults={"historyShared": True})
    for name, keys in TABLES.items():
        admin.put(table_path(f"s.d.{name}"), **keys)
    for name in ("acme", "removed"):
        admin.put(f"/recipients/{name}", **_GRANTS | {"shares": ["s", "other"]})
    ended = {"leaked": issued("acme"), "removed": issued("removed")}
    call("recipient", "add", "renewed", "--share", "s", "--expires", "never")
    profile = json.loads((server.folder / "profiles/renewed.share").read_text())
    first = server.with_token(profile["bearerToken"])
    eventually(lambda: first.get("/shares").status == 200)
    assert server.with_token(ended["removed"]).version("people").status == 200

    # These two are out of date by all that follows.
    call("export", "exported")
    call("database", "backup", "backup.sqlite")
    admin.delete("/recipients/removed")
    admin.delete("/recipients/acme/shares/other")
    invited = admin.post("/recipients/by-hand/invitations", **_FOREVER)["url"]
    renewal = requests.post(
        f"{server.endpoint}/rotate-secret",
        json={"grace": 0},
        headers={"Authorization": f"Bearer {first.token}"},
    )
    secrets = {
        "acme": issued("acme", grace=0),
        "by-hand": requests.post(invited).json()["bearerToken"],
        "renewed": renewal.json()["bearerToken"],
    }
    invitations = {
        name: admin.post(f"/recipients/{name}/invitations", **_FOREVER)
        for name in ("acme", "by-hand")
    }
    return {
        "secrets": secrets,
        "endedSecrets": ended | {"renewed": first.token},
        "invitations": invitations,
    }


def _record_reads(acme, call):
    assert Bucket(acme).rows("filtered")
    call("follow", f"{acme.profile}#s.d.people", "--available-now", "--mirror", "mirror")
    seen = {
        "files": {name: file_ids(acme, name) for name in TABLES if name != "recent"},
        "hashes": acme.rows("hashed"),
        "s3": access_of(acme),
        "iceberg": {name: iceberg_ids(acme, name) for name in TABLES},
    }
    for profile in acme.folder.glob("*.share"):
        profile.unlink()
    return seen


def _record_records(admin):
    return {name: admin.items(f"/{name}") for name in ("usage", "trail", "shares", "tables")}
