"""Migrations, backup and restore, export and import."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
import requests
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sharing_server.config.files import ConfigFiles
from sharing_server.database import upgrade
from sharing_server.database.connection import Database
from sharing_server.database.tables import metadata
from tests.support.administered import AdministeredProvider, ids, table_path
from tests.support.processes import Command, eventually

FORMAT = max(int(path.stem[1:]) for path in upgrade.SCRIPTS.glob("versions/v*.py"))
NEXT_FORMAT = f"""
from alembic import op
revision, down_revision = "{FORMAT + 1}", "{FORMAT}"
def upgrade():
    op.execute("ALTER TABLE trail ADD COLUMN reason TEXT")
    {{}}
"""


def test_the_migrations_make_the_tables_that_the_code_uses(administered):
    with Database(ConfigFiles.open(administered.path).settings).reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def with_scripts(folder):
    upgrade.SCRIPTS = folder


@pytest.mark.slow
def test_replicas_start_and_upgrade_together(administered, tmp_path):
    def upgrades(prepare=None):
        commands = [Command(["database", "upgrade"], tmp_path, prepare=prepare) for _ in range(4)]
        return {(each.wait(), each.output.strip()) for each in commands}

    assert upgrades() == {(0, f"The database has format {FORMAT}.")}
    server, acme = administered.serve_sales()
    later = partial(with_scripts, shutil.copytree(upgrade.SCRIPTS, tmp_path / "scripts"))
    (tmp_path / f"scripts/versions/v{FORMAT + 1}.py").write_text(
        NEXT_FORMAT.format("op.execute('nonsense')")
    )
    assert upgrades(later) == {(1, "")}
    (tmp_path / f"scripts/versions/v{FORMAT + 1}.py").write_text(NEXT_FORMAT.format(""))
    assert upgrades(later) == {(0, f"The database has format {FORMAT + 1}.")}

    server.admin.put("/recipients/acme", shares=["sales"], properties={"tenant": "2"})
    assert ids(acme) == [21, 22]
    assert f"has format {FORMAT + 1}" in administered.run("serve", "-c", "config.yaml").log


def test_backup_and_restore_under_a_running_server(administered):
    server, acme = administered.serve_sales()
    admin, file = server.admin, administered.folder / "backup"
    assert administered.run("database", "backup", file).status == 0
    assert administered.run("database", "backup", file).status == 1
    admin.delete("/shares/sales")
    later = server.with_token(admin.onboard("later"))
    with closing(sqlite3.connect(other := administered.folder / "other")) as connection:
        connection.execute("CREATE TABLE t (a)")
    for wrong in (other, administered.path):
        assert administered.run("database", "restore", wrong).status == 1
    assert "Nothing was stored" in administered.run("database", "restore", file, "--dry-run").output
    assert later.get("/shares").status == 200
    assert administered.run("database", "restore", file).status == 0
    eventually(lambda: later.get("/shares").status == 401)
    assert ids(acme) == [11, 12]
    admin.put("/shares/more")
    assert [
        each["name"] for each in administered.serve().admin.items("/shares", source="database")
    ] == ["more", "sales"]


AWKWARD = "no\n  007 \t#: ${env:HOME} \x00\x85\u2028é😀 '\" " + "long  words " * 40


@pytest.mark.slow
def test_export_and_import_move_everything(administered, start, tmp_path):
    server, acme = administered.serve_sales()
    admin = server.admin
    admin.put(
        "/shares/sales",
        comment=AWKWARD,
        exempt=["found.*"],
        properties={"<<": "null", "1": "~", "": AWKWARD[:900]},
    )
    admin.put(
        "/shares/sales/schemas/found",
        discover=str(tmp_path / "lake"),
        tableDefaults={"historyWindow": "2w"},
    )
    admin.put(
        "/recipients/acme", shares=["sales"], comment=AWKWARD, properties={"tenant": ["01", "+1"]}
    )
    assert "1 share and 1 recipient" in administered.run("export", "out").output
    assert "not empty" in administered.run("export", "out").log

    def everything(admin):
        return admin.get("/shares/sales"), admin.get("/recipients/acme")["etag"]

    from_files = start("serve", "-c", "out/config.yaml", "--listen", "127.0.0.1", "--port", 0)
    assert ids(from_files.with_token(acme.token)) == [11, 12]
    (tmp_path / "second").mkdir()
    second = AdministeredProvider(tmp_path / "second", start)
    assert second.run("import", tmp_path / "out").status == 0
    assert everything((moved := second.serve()).admin) == everything(admin)
    assert ids(moved.with_token(acme.token)) == [11, 12]

    admin.delete(table_path("sales.eu.orders"))
    assert "--replace" in administered.run("import", "out").log
    assert administered.run("import", "out", "--replace").status == 0
    assert everything(admin) == everything(moved.admin)
    (tmp_path / "out/recipients/typo.yaml").write_text("version: 1\nallowedIPs: []")
    message = admin.refusal(400, "PUT", "/recipients/typo", {"allowedIPs": []})
    assert f"typo.yaml:2: {message}" in administered.run("import", "out").log


@pytest.mark.slow
def test_a_server_moves_from_files_to_the_database_without_a_gap(administered):
    old, server = administered.add("acme", 1), administered.serve()
    invited = requests.post(server.admin.post("/recipients/acme/invitations")["url"]).json()
    callers = [server.with_token(token) for token in (old, invited["bearerToken"])]
    files = callers[0].query().files
    assert (
        "both in config.yaml and in the database" in administered.run("import", "config.yaml").log
    )
    for command in (["rotate", "acme", "--grace", "0"], ["ungrant", "acme", "s"]):
        assert "--server" in administered.recipient(*command).log  # The file is not in force.
    for path in ("/recipients/acme", "/shares/s"):  # Or it would be again.
        assert "Remove it there first" in server.admin.refusal(409, "DELETE", path)
    assert "its file is removed, but" in administered.recipient("remove", "acme").log
    administered.save(shares=[])
    assert "Applied new settings" in server.settled().log
    assert [ids(caller, "t") for caller in callers] == [[11, 12]] * 2
    assert [file["id"] for file in callers[0].query().files] == [file["id"] for file in files]
    assert requests.get(files[0]["url"]).ok
