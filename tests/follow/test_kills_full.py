"""Each sink, killed at random points while the table changes. No row is lost."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from random import Random

import pytest
from deltalake import DeltaTable

from tests.support.logs import Log, field, masked, metadata, protocol, remove
from tests.support.manual import examples
from tests.support.processes import Command, eventually, run
from tests.support.rows import deltalake_rows, events

KILLS = 6


class Writer:
    """Commits appends and deletes, and knows the changes that they make."""

    def __init__(self, root):
        about = metadata(field("id", "long"), field("product", "string"), partition_by=["product"])
        self.log, self.changes = Log(root, protocol("deletionVectors"), about), []
        self.random = Random(5)

    def write(self):
        ids = range(len(self.changes), len(self.changes) + 50)
        added = self.log.data(f"{ids[0]}", {"product": self.random.choice("ab")}, id=ids)
        self.log.commit(added)
        self.changes += [(self.log.version, "insert", id) for id in ids]
        self.log.commit(remove(added), masked(added, self.log.vector([0])))
        self.changes.append((self.log.version, "delete", ids[0]))

    def storm(self, start, progress):
        """Each process is killed at a random moment after it has shown some progress."""
        for _ in range(KILLS):
            before, process = progress(), start()
            try:
                self.write()
                eventually(lambda before=before: progress() != before)
                for _ in range(self.random.randrange(1, 6)):
                    self.write()
                    time.sleep(self.random.random() * 0.04)
            finally:
                process.kill()
            yield process


@pytest.fixture
def writer(tmp_path):
    return Writer(tmp_path / "t")


@pytest.fixture
def server(serve, writer):
    return serve({"t": writer.log, "orders": writer.log}, watchIntervalSeconds=0.01)


def content(path):
    return path.exists() and path.read_bytes()


def test_standard_output(writer, server, tmp_path):
    arguments = ["follow", server.url(), "--checkpoint", "at", "--starting-version", 0]
    runs = [*writer.storm(lambda: Command(arguments, tmp_path), lambda: content(tmp_path / "at"))]
    runs.append(run(*arguments, "--available-now", folder=tmp_path))
    assert {event for each in runs for event in events(each)} == set(writer.changes)


def test_a_command(writer, server, tmp_path):
    load = 'cat > draft.$$ && mv draft.$$ "batch-$FOLLOW_FIRST_VERSION-$FOLLOW_LAST_VERSION"'
    arguments = [
        "follow",
        server.url(),
        "--checkpoint",
        "at",
        "--starting-version",
        0,
        "--exec",
        load,
    ]
    list(writer.storm(lambda: Command(arguments, tmp_path), lambda: content(tmp_path / "at")))
    run(*arguments, "--available-now", folder=tmp_path)
    found = set()
    for batch in tmp_path.glob("batch-*"):
        _, first, last = batch.name.split("-")
        rows = map(json.loads, batch.read_text().splitlines())
        held = sorted((row["_commit_version"], row["_change_type"], row["id"]) for row in rows)
        assert held == [each for each in writer.changes if int(first) <= each[0] <= int(last)]
        found.update(held)
    assert found == set(writer.changes)


def test_a_mirror_of_a_share(writer, server, tmp_path):
    arguments = ["follow", f"{server.profile}#s", "--mirror", "m", "--poll-seconds", 0.01]
    mirror = tmp_path / "m/d/t"
    for _ in writer.storm(
        lambda: Command(arguments, tmp_path), lambda: [*mirror.glob("_d*/*.json")]
    ):
        reached = next(DeltaTable(mirror).history(1))["sourceVersion"]
        assert deltalake_rows(mirror) == deltalake_rows(writer.log.root, reached)
    assert run(*arguments, "--available-now", folder=tmp_path).status == 0
    assert deltalake_rows(mirror) == deltalake_rows(writer.log.root)
    assert deltalake_rows(tmp_path / "m/d/orders") == deltalake_rows(writer.log.root)


def test_the_manuals_database_gets_each_change_once(writer, server, tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as database, suppress(sqlite3.Error):
            return sorted(database.execute("SELECT version, change, id FROM order_changes")) or None

    (recipe,) = (code for code in examples("docs/streaming.md", "python") if "sqlite3" in code)
    (tmp_path / "load.py").write_text(recipe.replace("acme.share#sales.eu.orders", server.url()))
    command = [sys.executable, "load.py"]
    for process in writer.storm(lambda: subprocess.Popen(command, cwd=tmp_path), stored):
        process.wait()
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            eventually(lambda: stored()[-1] == writer.changes[-1])
        finally:
            process.kill()
    start = stored()[0][0]  # Its snapshot.
    snapshot = [(start, "insert", row["id"]) for row in deltalake_rows(writer.log.root, start)]
    assert stored() == sorted(snapshot) + [each for each in writer.changes if each[0] > start]
