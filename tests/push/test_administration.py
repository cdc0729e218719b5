"""Webhooks and destinations among the changes of access, and on the pages."""

import pytest
import yaml

from tests.support.administered import VIEWER
from tests.support.pages import console_of, portal_of
from tests.support.processes import eventually
from tests.support.push import KEYS, ORDERS, Receiver, in_state, reached, serve_orders

NO_JOBS = {"jobs": {"enabled": False}}
OWN, HOOK = "/recipients/a/destinations/own", "/recipients/a/webhooks/hook"


def effects(reply):
    return [(each["kind"], each["key"]) for each in reply["consequences"]]


@pytest.mark.slow
def test_each_change_names_what_it_opens_and_shows_no_secret(administered, store):
    server, _ = serve_orders(administered, **NO_JOBS)
    admin, body = server.admin, store.destination("own", tables=[ORDERS, "sales.eu.lacking"])
    dry = admin.call("PUT", OWN, body, dryRun="true")
    assert (effects(dry), store.requests) == ([("begun", "destinations")], [])
    assert "sales.eu.lacking" in dry["warnings"][0]
    admin.patch("/recipients/a", allowedIps="192.0.2.0/24")
    made = admin.put(OWN, **body)
    assert effects(made) == [("lifted", "destinations")] and store.written("_sharing-test")
    assert admin.put(OWN, **admin.get(OWN))["etag"] == made["etag"]
    assert admin.with_token(VIEWER).refusal(403, "POST", f"{OWN}/test")

    whole = {key: value for key, value in made.items() if key != "tables"}
    assert "no longer limited" in admin.refusal(409, "PUT", OWN, whole)
    moved = made | {"endpoint": f"{store.url}/elsewhere"}
    assert "send the credentials again" in admin.refusal(400, "PUT", OWN, moved)
    hook = admin.put(HOOK, url=f"{store.url}/hook?key=in-the-query")
    assert admin.put(HOOK, **hook)["consequences"] == []
    admin.put("/recipients/a", **admin.get("/recipients/a") | {"comment": "kept"})
    paths = (OWN, HOOK, "/trail", "/recipients/a", "/recipients/a/webhooks", "/jobs")
    shown = "".join(admin.request("GET", path).text for path in paths) + server.settled().log
    shown += str(server.audit())
    assert "recipient.webhook" in shown and "delivers its rows to s3://bucket/own" in shown
    for secret in (*KEYS.values(), hook["secret"], "in-the-query", "dse1_"):
        assert secret not in shown

    for path, sent, cause in (
        (HOOK, {"url": "http://127.0.0.2/"}, "outbound.allowedNetworks"),
        (HOOK, {"url": "http://me:pw@127.0.0.1/"}, "neither a user"),
        (HOOK, {"url": "file:///etc/passwd"}, "must be a URL"),
        (HOOK, {"url": store.url, "tables": []}, "is empty"),
        (HOOK, {"url": store.url, "secret": "${env:PATH}"}, "the server makes it"),
        (HOOK, {"url": store.url, "tables": "sales.*.*"}, "must be like"),
        (HOOK, {"url": store.url + "/${env:PATH}"}, "must be written out"),
        (f"{HOOK}!", {"url": store.url}, "is no name"),
        (OWN, body | {"location": str(store.folder)}, "must be a URL in S3"),
        (OWN, body | {"location": "s3://bucket/a/../b"}, "plain folder names"),
        (OWN, body | {"options": {}}, "needs its own access_key_id"),
        (OWN, body | {"options": KEYS | {"profile": "default"}}, "unknown option"),
        (OWN, body | {"options": KEYS | {"region": "${env:HOME}"}}, "is not valid"),
        ("/recipients/a", {"webhooks": {}}, "cannot be set here"),
    ):
        assert cause in admin.refusal(400, "PUT", path, sent)
    admin.put(OWN, **body | {"options": KEYS | {"access_key_id": "${env:PATH}"}})
    assert "Credential=${env:PATH}/" in store.requests[-1].headers["Authorization"]


@pytest.mark.slow
def test_no_backup_or_export_brings_back_what_was_removed(administered, store):
    server, _ = serve_orders(administered, **NO_JOBS)
    admin, run = server.admin, administered.run
    admin.put(OWN, **store.destination("own"))
    assert run("database", "backup", "backup.sqlite").status == run("export", "out").status == 0
    exported = (administered.folder / "out/recipients/a.yaml").read_text()
    assert "dse1_" in exported and KEYS["secret_access_key"] not in exported
    admin.delete(OWN)
    admin.put(HOOK, url=store.url)
    assert run("database", "restore", "backup.sqlite").status == 0
    assert (admin.request("GET", OWN).status_code, admin.get(HOOK)["name"]) == (404, "hook")
    refused = run("import", "out")
    assert refused.status and "again, which a request had ended" in refused.log
    assert run("import", "out", "--widen").status == 0
    admin.post(f"{OWN}/test")

    admin.put(OWN, **admin.get(OWN) | {"tables": ORDERS})
    assert "no longer limited" in run("import", "out").log
    file = administered.folder / "out/recipients/a.yaml"
    file.write_text(yaml.safe_dump({**yaml.safe_load(exported), "destinations": None}))
    assert run("import", "out").status == 0
    assert admin.get(OWN)["name"] == "own"


@pytest.mark.slow
def test_an_import_cannot_refer_to_the_servers_own_secrets(administered, store):
    def write(folder, secret, prefix="own"):
        options = KEYS | {"secret_access_key": "${env:SHARING_PUSH_A}", "session_token": secret}
        own = store.destination(prefix, options=options, tables="s.d.misspelt")
        file = {"version": 1, "destinations": {"own": own}}
        (path := administered.folder / folder / "recipients").mkdir(parents=True, exist_ok=True)
        (path / "a.yaml").write_text(yaml.safe_dump(file))

    run = administered.run
    (administered.folder / "git").mkdir()
    (administered.folder / "git/config.yaml").write_text("version: 1")
    for secret in ("${env:PATH}", "${file:../../.sharing-server/signing-key}"):
        write("git", secret)
        refused = run("import", "git", "--widen")
        assert refused.status and "could be a secret of the server's" in refused.log

    write(".", "${env:PATH}")  # The operator's own file may, and so may its import.
    checked = run("check").output
    assert "own of a: It lacks its secret_access_key: ${env:SHARING_PUSH_A} is not set" in checked
    assert "own of a: a cannot have s.d.misspelt" in checked
    write("git", "${env:PATH}", "elsewhere")
    assert "could be a secret of the server's" in run("import", "git", "--widen").log
    write("git", "${env:PATH}")
    assert run("import", "git").status == 0


@pytest.mark.slow
def test_a_revocation_says_what_becomes_of_push(administered, store):
    admin = serve_orders(administered, **NO_JOBS)[0].admin
    admin.put(OWN, **store.destination("own"))

    def new_secret(**keys):
        consequences = admin.post("/recipients/a/rotate", **keys)["consequences"]
        id = admin.get("/recipients/a")["secrets"][-1]["id"]
        return f"/recipients/a/secrets/{id}", consequences

    secret, _ = new_secret(expires="2s")
    eventually(lambda: admin.get(OWN)["status"]["state"] == "paused")
    assert "no longer paused" in admin.refusal(409, "DELETE", secret)
    secret, consequences = new_secret(expires="1d")
    assert "no longer paused" in str(consequences)
    assert "destinations go on until" in str(admin.call("DELETE", secret, dryRun="true"))
    assert "are paused" in str(admin.patch("/recipients/a", allowedIps=[])["consequences"])


@pytest.mark.slow
def test_the_console_and_the_portal_show_and_try_them(administered, store):
    server, _ = serve_orders(administered)
    with Receiver() as receiver:
        receiver.statuses["/hook"] = 410
        secret = server.admin.put(HOOK, url=f"{receiver.url}/hook")["secret"]
        in_state(server, "a/webhooks/hook", "off")
        own, other = (
            portal_of(
                server.with_token(
                    server.admin.post(f"/recipients/{name}/rotate")["profile"]["bearerToken"]
                )
            )
            for name in "ab"
        )
        page = own.open("deliveries")
        assert "switched off" in page.text and "410" in page.submit().text
        assert "You have none" in other.open("deliveries").text
        csrf = other.open("deliveries").fields["csrf"]
        sent = {"csrf": csrf, "kind": "webhook", "target": "hook"}
        assert other.session.post(f"{other.root}deliveries", sent).status_code == 404
        del receiver.statuses["/hook"]
        assert "has succeeded" in page.submit().text
        eventually(lambda: receiver.versions("/hook", secret) == [0])
        assert receiver.events("/hook", secret)[0]["type"] == "webhook.test"

    server.admin.put(OWN, **store.destination("own"))
    reached(server, "a/destinations/own", 0)
    administered.save(outbound={})

    def is_refused():
        server.admin.post("/jobs/destination:a:own/run")
        return server.admin.get(OWN)["status"]["state"] == "failing"

    eventually(is_refused)
    page = console_of(server).open("recipient-push", name="a")
    assert "outbound.allowedNetworks" in page.text and "Cannot" not in page.text
    assert "has not allowed it" in (text := own.open("deliveries").text) and "outbound" not in text
    assert "Try it" not in console_of(server, VIEWER).open("recipient-push", name="a").text
    assert page.submit().status == 400
    page.visitor.open(page.links[-1]).confirm()
    assert server.admin.items("/recipients/a/destinations") == []

    form = own.open("download-options", name=ORDERS)
    some = {"format": "jsonl", "column-2": "", "column-4": ""}
    assert form.submit(some, where="id > 1").text == '{"id":3,"amount":30}'
    refused = form.submit(some, where="nope > 1")
    assert refused.marked == ["where"] and "column-2" not in refused.fields
    assert "Tick one" in form.submit(some | {"column-1": "", "column-3": ""}).text
