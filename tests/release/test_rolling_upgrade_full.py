"""A release's own code serves and follows a table. Today's replaces it, a process at a time."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress

import pyarrow as pa
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from tests.release.releases import OLDEST_REPLICA
from tests.support.logs import CHANGE_FEED
from tests.support.manual import PROJECT
from tests.support.minio import free_port
from tests.support.nginx import nginx_command
from tests.support.processes import eventually
from tests.support.rows import column, deltalake_changes, deltalake_rows
from tests.support.servers import PARQUET, Caller, config_of


class Deployment(ExitStack):
    """Two replicas behind nginx, which share the table without its column `pin`."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.ports, front = folder, [free_port(), free_port()], free_port()
        self.origin, self.running, self._next_id = f"http://127.0.0.1:{front}", {}, 0
        self.change()
        tables = {"t": {"location": folder / "t", "hideColumns": ["pin"]}}
        config = config_of(
            tables, publicUrl=self.origin, rewriteLocation="copies", signingKeys=["k" * 32]
        )
        del config["warmTables"], config["jobs"]
        (folder / "config.yaml").write_text(json.dumps(config))
        servers = "".join(f"server 127.0.0.1:{port} max_fails=0;" for port in self.ports)
        site = f"""access_log off; upstream replicas {{ {servers} }}
            server {{ listen 127.0.0.1:{front}; location / {{ proxy_pass http://replicas;
            proxy_next_upstream error non_idempotent; }} }}"""
        self.callback(self.enter_context(subprocess.Popen(nginx_command(folder, site))).terminate)

    def start(self, code, *arguments):
        with (self.folder / "printed.json").open("a") as output:
            command = [sys.executable, "-m", "sharing_server", *map(str, arguments)]
            env = os.environ | {"PYTHONPATH": str(code)}
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=env,
                stdout=output if "--checkpoint" in command else subprocess.DEVNULL,
            )
        self.callback(self.enter_context(process).kill)
        return process

    def replace(self, code, *arguments):
        if earlier := self.running.get(arguments):
            earlier.terminate()
            earlier.wait()
        self.running[arguments] = self.start(code, *arguments)

    def serve(self, code, port):
        self.replace(code, "serve", "-c", "config.yaml", "--port", port)

        def is_ready():
            with suppress(requests.ConnectionError):
                return requests.get(f"http://127.0.0.1:{port}/readyz").ok

        eventually(is_ready)

    def change(self):
        ids, self._next_id = [self._next_id, self._next_id + 1], self._next_id + 2
        write_deltalake(
            self.folder / "t",
            pa.table({"id": ids, "pin": ids}),
            mode="append",
            configuration=CHANGE_FEED,
        )
        DeltaTable(self.folder / "t").delete(f"id = {ids[0] - 1}")

    def copies(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.glob("copies/v1/*/copies/*")}


def test_nothing_is_lost_repeated_or_copied_again(tmp_path):
    archive = subprocess.run(
        ["git", "archive", OLDEST_REPLICA, "sharing_server"], cwd=PROJECT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {OLDEST_REPLICA}")
    (old := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)

    with Deployment(tmp_path) as site:
        assert site.start(old, "recipient", "add", "acme", "--share", "s").wait() == 0
        token = json.loads((tmp_path / "profiles/acme.share").read_text())["bearerToken"]
        acme = Caller(f"{site.origin}/delta-sharing", token, tmp_path)
        follow = "follow", "profiles/acme.share#s.d.t"
        consumers = [
            (*follow, "--checkpoint", "offset.json", "--starting-version", 0),
            (*follow, "--mirror", "mirror"),
        ]

        def printed():
            lines = (tmp_path / "printed.json").read_text().splitlines(keepends=True)
            return [json.loads(line) for line in lines if line.endswith("\n")]

        def events(rows):
            return Counter((row["_commit_version"], row["_change_type"], row["id"]) for row in rows)

        def change_and_check():
            site.change()
            ids, version = (
                column(deltalake_rows(tmp_path / "t")),
                DeltaTable(tmp_path / "t").version(),
            )
            assert column(acme.rows()) == column(acme.rows()) == ids
            eventually(
                lambda: events(printed()) >= events(deltalake_changes(tmp_path / "t", 0)), 60
            )
            assert events(printed()) == events(deltalake_changes(tmp_path / "t", 0))
            eventually(
                lambda: (
                    DeltaTable.is_deltatable(str(tmp_path / "mirror"))
                    and column(deltalake_rows(tmp_path / "mirror")) == ids
                ),
                60,
            )
            eventually(
                lambda: json.loads((tmp_path / "offset.json").read_text())["nextVersion"] > version
            )

        for port in site.ports:
            site.serve(old, port)
        for arguments in consumers:
            site.replace(old, *arguments)
        change_and_check()
        assert "expires=0" in acme.query("t", PARQUET).files[0]["url"]  # The release answers.
        for port in site.ports:
            files, copies = acme.query("t", PARQUET).files, site.copies()
            site.serve(PROJECT, port)
            direct = Caller(f"http://127.0.0.1:{port}/delta-sharing", token, tmp_path)
            assert "expires=0" not in direct.query("t", PARQUET).files[0]["url"]
            assert {f["id"] for f in direct.query("t", PARQUET).files} == {f["id"] for f in files}
            assert all(requests.get(file["url"]).ok for file in files * 2)
            assert site.copies() == copies
            change_and_check()

        copies, mirrored = site.copies(), DeltaTable(tmp_path / "mirror").metadata().id
        for arguments in consumers:
            site.replace(PROJECT, *arguments)
        change_and_check()
        assert copies.items() <= site.copies().items()
        assert DeltaTable(tmp_path / "mirror").metadata().id == mirrored
        assert not any("pin" in row for row in printed())
