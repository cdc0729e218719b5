"""Today's code opens whatever a release wrote, and goes on from it."""

import json
import re
import shutil
from urllib.parse import unquote, urlsplit

import delta_sharing
import pyarrow as pa
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from tests.release.observations import TABLES, file_ids, listed_ids
from tests.release.releases import RELEASES, recorded, upload_tables
from tests.support.processes import eventually, run
from tests.support.rows import column, deltalake_rows, rows_of

FOLLOW = ("follow", "profiles/acme.share#s.d.orders", "--available-now")


class Upgraded:
    """A copy of a release's folder under today's server. Only the profiles' port is changed."""

    def __init__(self, release, folder, minio, start):
        self.seen, self.folder, self.minio = recorded(release, "seen"), folder, minio
        shutil.copytree(release / "stored", folder)
        upload_tables(release, minio)
        self.server = start("serve", "-c", "config.yaml", "--port", 0, folder=folder, env=minio.env)
        for profile in folder.glob("profiles/*.share"):
            profile.write_text(self.here(profile.read_text()))
        self.acme = self.server.with_token(self.token_in("profiles/acme.share"))

    def here(self, text):
        return re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{self.server.port}", text)

    def token_in(self, profile):
        return json.loads((self.folder / profile).read_text())["bearerToken"]

    def run(self, *arguments):
        command = run(*arguments, folder=self.folder, env=self.minio.env)
        assert command.status == 0, command.log
        return command

    def change_orders(self):
        """Version 5 adds 6, and version 6 deletes 1."""
        orders = self.folder / "lake/orders"
        write_deltalake(orders, pa.table({"id": [6], "item": ["new"]}), mode="append")
        DeltaTable(orders).delete("id = 1")
        self.minio.upload(orders, "release/orders")
        return orders

    def copies(self):
        return {path: path.read_bytes() for path in self.folder.glob("copies/*/*/*/*")}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def upgraded(request, tmp_path, minio, start):
    return Upgraded(request.param, tmp_path / "provider", minio, start)


def test_ids_are_the_same_and_no_copy_is_made_again(upgraded):
    before = upgraded.copies()
    assert listed_ids(upgraded.acme) == upgraded.seen["listed"]
    assert {table: file_ids(upgraded.acme, table) for table in TABLES} == upgraded.seen["files"]
    assert column(upgraded.acme.rows("redacted")) == [1, 3, 6]
    upgraded.run("rewrite", "--prune")
    assert before.items() <= upgraded.copies().items()
    assert {path for path in upgraded.copies() if path.parent.name != "marks"} == before.keys()


def test_config_recipients_and_profiles(upgraded):
    assert "FAIL" not in upgraded.run("check", "--as", "acme").output
    for name in ("acme", "globex"):
        rows = delta_sharing.load_as_pandas(f"{upgraded.folder}/profiles/{name}.share#s.d.sliced")
        assert column(rows_of(rows)) == [1, 3, 6, 7]

    shown = json.loads(upgraded.run("recipient", "rotate", "acme", "--json").output)
    assert (shown["shares"], shown["properties"]) == (["s"], {"tenant": "DE"})
    assert (shown["allowedIps"], len(shown["tokens"])) == (["127.0.0.0/8"], 2)
    renewed = upgraded.server.with_token(upgraded.token_in("profiles/acme.share"))
    eventually(lambda: renewed.version("orders").status == 200)
    assert upgraded.acme.version("orders").status == 200


def test_what_the_signing_key_signed_still_holds(upgraded):
    for name, caller in (("default", upgraded.server), ("acme", upgraded.acme)):
        issued, whole = upgraded.seen["issued"][name], caller.query("orders").files
        (second,) = caller.query("orders", maxFiles=1, pageToken=issued["pageToken"]).files
        assert second["id"] == whole[1]["id"]
        assert len(caller.query("orders", refreshToken=issued["refreshToken"]).files) == len(whole)
        paging = {"maxFiles": 1, "pageToken": issued["changesToken"]}
        assert caller.changes("orders", startingVersion=0, **paging).files[0]["version"] == 1
        file = unquote(urlsplit(issued["url"]).path).rpartition("/")[2]
        reply = requests.get(upgraded.here(issued["url"]))
        if "proof=" in issued["url"]:
            assert reply.content == (upgraded.folder / "lake/orders" / file).read_bytes()
        else:  # It would outlive the secret that got it.
            assert reply.status_code == 403


def test_the_audit_log_goes_on_with_the_same_fields(upgraded):
    path = upgraded.folder / "state/audit.jsonl"
    before = path.read_text()
    upgraded.acme.query("orders")
    added = eventually(lambda: path.read_text().removeprefix(before))
    new, records = json.loads(added), map(json.loads, before.splitlines())
    old = next(record for record in records if record["action"] == "query")
    assert {key: type(new[key]) for key in old} == {key: type(old[key]) for key in old}
    assert new["version"] == old["version"]


def test_follow_goes_on_from_its_checkpoint(upgraded):
    upgraded.change_orders()
    lines = upgraded.run(*FOLLOW, "--checkpoint", "checkpoint.json").output.splitlines()
    assert [(r["_commit_version"], r["_change_type"], r["id"]) for r in map(json.loads, lines)] == [
        (5, "insert", 6),
        (6, "delete", 1),
    ]


def test_a_mirror_goes_on_without_a_new_snapshot(upgraded):
    orders = upgraded.change_orders()
    assert "snapshot" not in upgraded.run(*FOLLOW, "--mirror", "mirror").log
    assert deltalake_rows(upgraded.folder / "mirror") == deltalake_rows(orders)
