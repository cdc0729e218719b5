"""Today's code opens the database that a release wrote, and goes on from it."""

import json
import re
import shutil
import time
from datetime import datetime
from functools import partial

import pytest
import requests
from deltalake import DeltaTable

from tests.release.observations import file_ids, iceberg_ids
from tests.release.on_postgresql import load_into
from tests.release.releases import RELEASES, recorded, upload_tables
from tests.support.administered import AdminApi
from tests.support.clock import offset_from
from tests.support.gateway import Bucket
from tests.support.processes import run
from tests.support.rows import column, deltalake_rows

WITH_A_DATABASE = [each for each in RELEASES if (each / "administered.json").exists()]


class Upgraded:
    """A copy of a release's folder under today's server, on the day of its recording."""

    def __init__(self, release, folder, minio, start):
        self.seen, self.folder, self.minio = recorded(release, "administered"), folder, minio
        shutil.copytree(release / "stored/administered", folder)
        upload_tables(release, minio)
        then = datetime.fromisoformat(self.seen["trail"][0]["time"]).timestamp()
        (folder / "offset").write_text(str(min(0, then + 60 - time.time())))
        self._start = partial(start, "serve", "-c", "config.yaml", "--port", 0, folder=folder)

    def serve(self, *, then=False):
        """With `then`, at a time when the recorded invitations were open."""
        prepare = partial(offset_from, self.folder / "offset") if then else None
        self.server = self._start(env=self.minio.env, prepare=prepare)
        self.admin = AdminApi(self.server)
        self.acme = self.server.with_token(self.seen["secrets"]["acme"])
        return self

    def move_to(self, url):
        """Makes it a deployment that has always had PostgreSQL."""
        load_into(url, self.folder / "admin.sqlite")
        (self.folder / "admin.sqlite").unlink()
        config = self.folder / "config.yaml"
        config.write_text(config.read_text().replace("sqlite:///admin.sqlite", url))

    def here(self, text):
        return re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{self.server.port}", text)

    def run(self, *arguments):
        command = run(*arguments, folder=self.folder, env=self.minio.env)
        assert command.status == 0, command.log
        return command

    def statuses(self, kind):
        callers = {name: self.server.with_token(each) for name, each in self.seen[kind].items()}
        return {caller.get("/shares").status for caller in callers.values()}


@pytest.fixture(params=WITH_A_DATABASE, ids=lambda path: path.name)
def release(request, tmp_path, minio, start):
    return Upgraded(request.param, tmp_path / "provider", minio, start)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_database_is_whole_and_its_backup_and_export_bring_back_nothing_ended(
    release, request, kind
):
    if kind == "postgresql":
        release.move_to(request.getfixturevalue("postgres").new_database())
    site = release.serve(then=True)
    require_whole(site)

    site.admin.put("/shares/later")
    site.run("database", "restore", "backup.sqlite")
    assert site.admin.items("/shares") == site.seen["shares"]
    refused = run("import", "exported", "--replace", folder=site.folder, env=site.minio.env)
    assert "lifted: removed: it was removed, and comes back" in refused.log
    assert (site.statuses("secrets"), site.statuses("endedSecrets")) == ({200}, {401})

    for invitation in site.seen["invitations"].values():
        profile = requests.post(site.here(invitation["url"])).json()
        assert site.server.with_token(profile["bearerToken"]).version("people").status == 200


def require_whole(site):
    for listing in ("shares", "tables"):
        assert site.admin.items(f"/{listing}") == site.seen[listing], listing
    for row, seen in zip(site.admin.items("/usage"), site.seen["usage"], strict=True):
        billed = seen["bytes" if seen["door"] == "delta-sharing" else "downloadedBytes"]
        assert ({"dataBytes": billed} | seen).items() <= row.items()
    trail = {entry["id"]: entry for entry in site.admin.items("/trail")}
    for entry in site.seen["trail"]:
        assert entry.items() <= trail[entry["id"]].items()
        assert entry["subject"] in trail[entry["id"]]["summary"]
    assert (site.statuses("secrets"), site.statuses("endedSecrets")) == ({200}, {401})


def test_ids_hashes_and_keys_hold_and_no_copy_is_made_again(release):
    site = release.serve()
    copies = {*site.folder.glob("copies/*/*/copies/*")}
    assert {name: file_ids(site.acme, name) for name in site.seen["files"]} == site.seen["files"]
    assert site.acme.rows("hashed") == site.seen["hashes"]
    for name, ids in site.seen["iceberg"].items():
        assert iceberg_ids(site.acme, name) == ids
    keys = json.loads(site.here(json.dumps(site.seen["s3"])))
    assert column(Bucket(site.acme, **keys).rows("filtered")) == [1, 3, 6]
    assert {*site.folder.glob("copies/*/*/copies/*")} == copies


def test_a_partitioned_mirror_goes_on(release):
    site, mirror = release.serve(), release.folder / "mirror"
    key = "release/people/_delta_log/00000000000000000004.json"
    added = json.loads(site.minio.client.get_object(Bucket="lake", Key=key)["Body"].read())
    removal = json.dumps({"remove": added["add"] | {"deletionTimestamp": 0}}).encode()
    site.minio.client.put_object(Bucket="lake", Key=key.replace("4.json", "5.json"), Body=removal)
    url = f"{site.acme.profile}#s.d.people"
    assert "snapshot" not in site.run("follow", url, "--available-now", "--mirror", "mirror").log
    assert column(deltalake_rows(mirror)) == [1, 3, 4, 5]
    assert DeltaTable(mirror).metadata().partition_columns == ["country"]
