"""What was ended stays ended: through files, restarts, imports and restores."""

import shutil

import pytest
import requests
import yaml

from tests.support.administered import ids, table_path
from tests.support.pages import portal_of
from tests.support.processes import eventually

pytestmark = pytest.mark.slow


def statuses(server, *tokens, path="/shares"):
    return [server.with_token(token).get(path).status for token in tokens]


def redeem(link):
    return requests.post(link).json()["bearerToken"]


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_table_whose_entry_is_deleted_is_not_discovered(provider, is_watched):
    schema = provider.config["shares"][0]["schemas"][0]
    schema["discover"] = str(provider.log)
    del provider.config["shares"][1]
    token, server = provider.add("acme", 1), provider.serve()
    assert ids(server.with_token(token), "t") == [11, 12]
    if not is_watched:
        server.stop()
    entry = schema["tables"].pop()
    provider.save()
    if is_watched:
        eventually(lambda: server.with_token(token).query().status == 404)
        server.stop()
    acme = provider.serve().with_token(token)
    assert acme.query().status == 404
    schema["tables"].append(entry)
    provider.save()
    eventually(lambda: acme.query().status == 200)
    assert ids(acme, "t") == [11, 12]


def test_an_edit_of_a_file_applies_and_the_log_and_the_trail_list_what_it_lifts(administered):
    token, server = administered.add("acme", 1), administered.serve()
    del administered.table["partitionFilter"]
    administered.save()
    eventually(lambda: len(server.with_token(token).query().files) == 4)
    assert "lifted: s.d.t: the partition filter on tenant" in server.settled().log
    entry = server.admin.items("/trail")[0]
    assert (entry["actor"], entry["consequences"][0]["key"]) == ("files", "partitionFilter")


def test_a_deleted_shares_namesake_does_not_go_to_its_recipients(administered):
    server, _ = administered.serve_sales()
    admin, shares = server.admin, administered.config["shares"]
    filed = administered.issue("add", "filed", "--share", "sales", "--share", "other")
    stored = admin.onboard("stored", shares=["other"])
    eventually(lambda: statuses(server, filed, path="/shares/sales") == [200])
    admin.delete("/shares/sales")
    admin.put("/shares/SALES")
    admin.put(table_path("sales.eu.secret"), location=str(administered.log))
    assert statuses(server, filed, path="/shares/sales") == [404]

    def holds_other(*expected):
        administered.save()
        eventually(lambda: statuses(server, filed, stored, path="/shares/other") == [*expected])

    other = shares.pop()
    holds_other(404, 404)
    shares.append(other)  # A config that is rolled back.
    holds_other(200, 200)
    shares.pop()
    holds_other(404, 404)
    shares.append(
        {"name": "other", "schemas": [{"name": "hr", "tables": other["schemas"][0]["tables"]}]}
    )
    administered.save()
    eventually(lambda: admin.request("GET", "/shares/other").ok)
    for replica in (server, administered.serve()):
        assert statuses(replica, filed, stored, path="/shares/other") == [404, 404]
    admin.put("/recipients/stored/shares/other")
    assert administered.recipient("grant", "filed", "other").status == 0
    holds_other(200, 200)


def test_an_import_brings_back_no_secret_grant_or_recipient(administered):
    server, acme = administered.serve_sales()
    admin, gone = server.admin, server.admin.onboard("gone", shares=["sales"])
    assert administered.run("export", "out").status == 0
    new = admin.post("/recipients/acme/rotate", grace=0)["profile"]["bearerToken"]
    imported = administered.run("import", "out", "--replace")
    assert imported.status == 0 and "has been ended" in imported.output + imported.log
    assert statuses(administered.serve(), acme.token, new) == [401, 200]

    admin.delete("/recipients/acme/shares/sales")
    admin.delete("/recipients/gone")
    refused = administered.run("import", "out", "--replace")
    assert refused.status == 1
    assert (
        "acme: it had lost the share sales" in refused.log and "gone: it was removed" in refused.log
    )
    assert administered.run("import", "out", "--widen").status == 0
    assert statuses(administered.serve(), acme.token, gone, new, path="/shares/sales") == [
        401,
        401,
        200,
    ]


def test_a_folder_can_be_the_truth(administered):
    server, acme = administered.serve_sales()
    administered.run("export", "git")
    server.admin.put("/shares/stray")
    stray = server.admin.onboard("stray", shares=["sales"])
    trail = server.admin.items("/trail")
    assert (
        "stray: all access ends" in administered.run("import", "git", "--prune", "--dry-run").output
    )
    assert server.admin.items("/trail") == trail
    assert administered.run("import", "git", "--prune").status == 0
    eventually(lambda: statuses(server, stray, acme.token) == [401, 200])
    assert [share["name"] for share in server.admin.items("/shares", source="database")] == [
        "sales"
    ]
    trail = server.admin.items("/trail")
    assert administered.run("import", "git", "--prune").status == 0
    assert server.admin.items("/trail") == trail

    config = yaml.safe_load((path := administered.folder / "git/config.yaml").read_text())
    del config["shares"][0]["schemas"][0]["tables"][0]["partitionFilter"]
    path.write_text(yaml.safe_dump(config))
    refused = administered.run("import", "git", "--prune")
    assert refused.status == 1 and "partition filter" in refused.log and "--widen" in refused.log
    assert ids(acme) == [11, 12]
    assert administered.run("import", "git", "--prune", "--widen").status == 0
    eventually(lambda: len(acme.query("sales.eu.orders").files) == 4)

    shutil.rmtree(administered.folder / "git/recipients")
    assert "every recipient" in administered.run("import", "git", "--prune").log
    assert statuses(server, acme.token) == [200]


def test_a_restore_keeps_revocations_the_trail_and_usage(administered):
    server, acme = administered.serve_sales()
    admin, tenant = server.admin, {"shares": ["sales"], "properties": {"tenant": "2"}}
    gone, ungranted = (admin.onboard(name, **tenant) for name in ("gone", "ungranted"))
    link = admin.post("/recipients/ungranted/invitations")["url"]
    assert administered.run("database", "backup", "saved").status == 0
    new = admin.post("/recipients/acme/rotate", grace=0)["profile"]["bearerToken"]
    admin.delete("/recipients/gone")
    admin.delete("/recipients/ungranted/shares/sales")
    redeem(link)
    admin.patch(table_path("sales.eu.orders"), hideColumns=["tenant"])
    ids(server.with_token(new))
    usage = eventually(lambda: admin.items("/usage", table="sales.eu.orders"))
    trail = admin.items("/trail")

    refused = administered.run("database", "restore", "saved")
    assert refused.status == 1 and "tenant is no longer hidden" in refused.log
    restored = administered.run("database", "restore", "saved", "--widen")
    assert restored.status == 0 and "gone was removed since" in restored.output + restored.log
    after = administered.serve()
    assert statuses(after, acme.token, gone, ungranted, new, path="/shares/sales") == [
        401,
        401,
        404,
        200,
    ]
    assert requests.post(link).status_code == 410
    assert admin.items("/usage", table="sales.eu.orders")[0]["requests"] >= usage[0]["requests"]
    assert admin.items("/trail")[-len(trail) :] == trail
    assert "database.restore" in [entry["action"] for entry in admin.items("/trail")]


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_new_file_of_an_old_name_inherits_no_secret(administered, is_watched):
    (file := administered.folder / "recipients/acme.yaml").parent.mkdir()
    file.write_text("version: 1\nshares: [s]\nproperties: {tenant: 1}\n")
    server = administered.serve()
    token = redeem(server.admin.post("/recipients/acme/invitations")["url"])
    unused = server.admin.post("/recipients/acme/invitations")["url"]
    assert statuses(server, token) == [200]
    file.unlink()
    if is_watched:
        eventually(lambda: statuses(server, token) == [401])
    else:
        server.stop()
    file.write_text("version: 1\nshares: [other]\n")
    later = server if is_watched else administered.serve()
    eventually(lambda: later.admin.request("GET", "/recipients/acme").ok)
    assert statuses(later, token) == [401]
    assert requests.post(unused.replace(str(server.port), str(later.port))).status_code in (
        404,
        410,
    )


def test_a_files_secret_is_rotated_by_its_holder_only_where_that_outlasts_state_dir(
    administered, database
):
    old = administered.add("acme", 1)

    def rotation(server):
        url, headers = f"{server.endpoint}/rotate-secret", {"Authorization": f"Bearer {old}"}
        return requests.post(url, json={"grace": 0}, headers=headers).json()

    if not database:
        server = administered.serve(selfRotation=True)
        assert "outside stateDir" in rotation(server)["message"]
        server.stop()
    server = administered.serve(selfRotation=True, database=database or "sqlite:///kept.sqlite")
    new = rotation(server)["bearerToken"]
    server.stop()
    shutil.rmtree(administered.folder / ".sharing-server")
    assert statuses(administered.serve(), old, new) == [401, 200]


def test_a_command_gives_no_file_a_secret_that_is_or_was_somebodys(administered):
    server, acme = administered.serve_sales()
    ended = server.admin.onboard("gone")
    server.admin.delete("/recipients/gone")
    for token, words in ((acme.token, "acme has that token"), (ended, "has been ended")):
        refused = administered.recipient(
            "add", "filed", "--share", "s", "--token-stdin", stdin=token
        )
        assert refused.status == 1 and words in refused.log
    assert not list(administered.folder.glob("recipients/*.yaml"))
    assert ids(acme) == [11, 12]


def test_a_file_that_is_put_back_does_not_undo_a_rotation(provider):
    old, file = provider.add("acme", 1), provider.folder / "recipients/acme.yaml"
    server, saved = provider.serve(), file.read_text()
    new = provider.issue("rotate", "acme", "--grace", "0")
    eventually(lambda: statuses(server, old, new) == [401, 200])
    file.write_text(saved)
    assert statuses(provider.serve(), old) == [401]


def test_signing_out_of_the_portal_ends_a_copy_of_the_session_and_no_other(provider):
    acme = provider.add("acme", 1)
    server = provider.serve()
    leaving, staying = (portal_of(server.with_token(acme)) for _ in range(2))
    copied = leaving.session.cookies.get_dict()

    def is_signed_in(server, cookies):
        return "Sign out" in requests.get(f"{server.endpoint}/portal/", cookies=cookies).text

    assert is_signed_in(server, copied)
    leaving.session.post(f"{leaving.root}sign-out", leaving.open("").forms[0][1])
    for replica in (server, provider.serve()):
        assert not is_signed_in(replica, copied)
        assert is_signed_in(replica, staying.session.cookies.get_dict())


def test_a_namesake_starts_afresh(administered):
    server, acme = administered.serve_sales()
    admin, link = server.admin, server.admin.post("/recipients/acme/invitations")["url"]
    ids(acme)
    eventually(lambda: admin.items("/usage", recipient="acme", table="sales.eu.orders"))
    admin.delete("/recipients/acme")
    admin.put("/recipients/acme", shares=["sales"])
    assert (
        admin.items("/usage", recipient="acme") == admin.items("/recipients/acme/invitations") == []
    )
    assert admin.items("/usage", recipient="acme#1", table="sales.eu.orders")
    assert requests.post(link).status_code in (404, 410)


def test_an_old_folder_does_not_give_a_namesake_the_old_recipients_rows(administered):
    server, old = administered.serve_sales()
    administered.run("export", "out")
    server.admin.delete("/recipients/acme")
    new = server.admin.onboard("acme", shares=["sales"], properties={"tenant": "2"})
    assert "another id takes its place" in administered.run("import", "out", "--replace").log
    assert ids(server.with_token(new)) == [21, 22]
    assert administered.run("import", "out", "--widen").status == 0
    assert statuses(administered.serve(), old.token, new) == [401, 401]


@pytest.mark.parametrize(
    "command", [("import", "git", "--prune"), ("database", "restore", "saved")]
)
def test_an_old_copy_names_no_lift(administered, command):
    server, _ = administered.serve_sales()
    admin, orders = server.admin, table_path("sales.eu.orders")
    admin.patch("/shares/sales", tableDefaults={"hideColumns": "tenant"}, exempt="eu.orders")
    admin.patch(orders, rowFilter="id > 0")
    admin.patch("/recipients/acme", properties={"tenant": ["1", "2"]}, allowedIps="127.0.0.0/8")
    administered.run("export", "git")
    administered.run("database", "backup", "saved")
    for path, body in (
        ("/shares/sales", {"exempt": []}),
        (orders, {"rowFilter": "id > 0 AND id < 12"}),
        ("/recipients/acme", {"properties": {"tenant": "1"}}),
        ("/recipients/acme", {"allowedIps": "127.0.0.1"}),
    ):
        admin.patch(path, **body)
        refused = administered.run(*command)
        assert refused.status == 1 and "--widen" in refused.log, body
        assert administered.run(*command, "--dry-run").status == 1
        assert administered.run(*command, "--widen").status == 0


def test_a_folder_lifts_what_an_edit_of_it_names(administered):
    server, acme = administered.serve_sales()
    server.admin.patch(table_path("sales.eu.orders"), hideColumns=["tenant"])
    administered.run("export", "git")
    config = yaml.safe_load((path := administered.folder / "git/config.yaml").read_text())
    config["shares"][0]["schemas"][0]["tables"][0]["hideColumns"] = []
    path.write_text(yaml.safe_dump(config))
    assert "tenant is no longer hidden" in administered.run("import", "git", "--prune").output
    eventually(lambda: "tenant" in acme.metadata("sales.eu.orders").metadata["schemaString"])


def test_a_secret_that_is_taken_out_of_a_file_stays_ended(provider):
    token, file = provider.add("acme", 1), provider.folder / "recipients/acme.yaml"
    server, saved = provider.serve(), file.read_text()
    file.write_text(yaml.safe_dump(yaml.safe_load(saved) | {"tokens": []}))
    eventually(lambda: statuses(server, token) == [401])
    file.write_text(saved)
    assert statuses(provider.serve(), token) == [401]


def test_an_unlisted_table_stays_so_when_the_lake_moves(provider):
    schema, token = provider.config["shares"][0]["schemas"][0], provider.add("acme", 1)
    del provider.config["shares"][1]
    provider.serve().stop()
    (provider.folder / "moved").mkdir()
    provider.log.root.rename(provider.folder / "moved/t")
    schema.update(discover="moved", tables=[])
    assert provider.serve().with_token(token).query().status == 404


def test_grants_outlast_a_roll_back_over_a_namesake_and_later_edits(provider):
    token, shares = provider.issue("add", "acme", "--share", "other"), provider.config["shares"]
    server, other = provider.serve(), shares[1]
    for later, status in (([], 404), ([{"name": "other"}], 404), ([other], 200)):
        provider.save(shares=[shares[0], *later])
        assert statuses(server.settled(), token, path="/shares/other") == [status]
    provider.save(shares=[shares[0], other | {"comment": "Edited"}])
    assert statuses(server.settled(), token, path="/shares/other") == [200]


def test_an_old_folder_does_not_bring_back_a_file_that_a_namesake_has_replaced(administered):
    old, server = administered.add("acme", 1), administered.serve()
    invited = redeem(server.admin.post("/recipients/acme/invitations")["url"])
    administered.run("export", "out")
    (administered.folder / "recipients/acme.yaml").unlink()
    new = administered.add("acme", 2)
    assert statuses(server.settled(), old, invited, new) == [401, 401, 200]
    assert "another id takes its place" in administered.run("import", "out", "--replace").log
    assert administered.run("import", "out", "--widen").status == 0
    assert statuses(administered.serve(), old, invited) == [401, 401]
