"""Invitations, rotation, and secrets that expire."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import delta_sharing
import pytest
import requests

from tests.support.administered import ids
from tests.support.minio import free_port
from tests.support.processes import eventually


def stored_bytes(folder):
    files = (path for path in (folder / ".sharing-server").rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


@pytest.mark.slow
def test_a_link_works_once_though_replicas_race(administered):
    (first, acme), second = administered.serve_sales(), administered.serve()
    url = first.admin.post("/recipients/acme/invitations")["url"]
    urls = [url.replace(str(first.port), str(each.port)) for each in (first, second)] * 4
    for each in urls:
        page = requests.get(each)
        assert (page.status_code, page.headers["Content-Type"][:9]) == (200, "text/html")
        assert requests.head(each).ok and "dss1_" not in page.text
    with ThreadPoolExecutor(8) as threads:
        replies = sorted(threads.map(requests.post, urls), key=lambda reply: reply.status_code)
    assert [reply.status_code for reply in replies] == [200] + [410] * 7
    assert "was used" in replies[1].json()["message"] and "was used" in requests.get(url).text

    token = replies[0].json()["bearerToken"]
    assert ids(second.with_token(token)) == ids(acme) == [11, 12]
    assert len(first.admin.get("/recipients/acme")["secrets"]) == 2
    (shown,) = first.admin.items("/recipients/acme/invitations")
    first.admin.refusal(409, "DELETE", f"/recipients/acme/invitations/{shown['id']}")
    kept = stored_bytes(administered.folder) + (first.log + second.log).encode()
    assert token.encode() not in kept and url.partition("=")[2].encode() not in kept


def test_links_that_have_ended(administered):
    admin = administered.serve_sales()[0].admin
    path = "/recipients/acme/invitations"
    short, withdrawn, orphan = admin.post(path, expires="1s"), admin.post(path), admin.post(path)
    admin.delete(f"{path}/{withdrawn['id']}")
    assert "withdrawn" in requests.post(withdrawn["url"]).json()["message"]
    eventually(lambda: "expired" in requests.get(short["url"]).text)
    assert requests.post(short["url"]).status_code == 410
    assert requests.post(orphan["url"][:-1]).status_code == 404

    admin.put("/recipients/acme", allowedIps=["203.0.113.0/24"])
    assert requests.post(orphan["url"]).status_code == 403
    admin.delete("/recipients/acme")
    admin.put("/recipients/acme")
    assert requests.post(orphan["url"]).status_code == 410
    assert admin.get("/recipients/acme")["secrets"] == []
    admin.refusal(400, "POST", path, {"expires": "never"})


@pytest.mark.slow
def test_a_files_recipient_is_invited_on_a_server_without_a_database(provider, database):
    old = provider.add("acme", 1)
    server = provider.serve(port=free_port(), **({"database": database} if database else {}))
    assert ids(server.with_token(old), "t") == [11, 12]
    assert provider.recipient("invite", "nobody").status == 1
    assert not [*provider.folder.rglob("*.sqlite")] and not [*provider.folder.rglob("usage")]

    file = (provider.folder / "recipients/acme.yaml").read_text()
    reply = requests.post(provider.recipient("invite", "acme", "--oauth").output.strip())
    (profile := provider.folder / "acme.share").write_bytes(reply.content)
    assert sorted(delta_sharing.load_as_pandas(f"{profile}#s.d.t")["id"]) == [11, 12]
    assert (provider.folder / "recipients/acme.yaml").read_text() == file
    assert "oauth" in provider.recipient("show", "acme").output

    provider.issue("rotate", "acme", "--grace", "0")
    basic, grant = ("acme", reply.json()["clientSecret"]), {"grant_type": "client_credentials"}
    endpoint = reply.json()["tokenEndpoint"]
    eventually(lambda: requests.post(endpoint, grant, auth=basic).status_code == 401)


@pytest.mark.slow
def test_a_recipient_rotates_its_own_secret_where_allowed(administered, database):
    filed = administered.add("filed", 2)
    server, acme = administered.serve_sales(database=database or "sqlite:///kept.sqlite")
    assert "not allowed" in acme.request("POST", "/rotate-secret").refusal(403)
    administered.save(selfRotation=True)
    assert "Applied new settings" in server.settled().log

    def rotate(token, **body):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.post(f"{server.endpoint}/rotate-secret", json=body, headers=headers)

    for old in (acme.token, filed):
        second = rotate(old).json()["bearerToken"]
        assert "newer secret" in rotate(old).json()["message"]
        assert rotate(second, grace="soon").status_code == 400
        third = rotate(second, grace="0").json()["bearerToken"]
        statuses = [server.with_token(each).get("/shares").status for each in (old, second, third)]
        assert statuses == [200, 401, 200]
    server.admin.delete(
        f"/recipients/acme/secrets/{server.admin.get('/recipients/acme')['secrets'][-1]['id']}"
    )
    assert rotate(acme.token).status_code == 403  # It is the newest again, but has been replaced.
    token = server.admin.onboard("fixed", selfRotation=False)
    assert rotate(token).status_code == 403


def test_expiring_secrets_and_their_last_use(administered):
    administered.add("filed", 1, "--expires", "3d")
    server, acme = administered.serve_sales(metricsPort=0)
    admin = server.admin
    admin.post("/recipients/acme/rotate", expires="20d", grace="1d")
    soon = admin.items("/expiring-secrets", maxResults=1)
    assert [(each["recipient"], each["superseded"]) for each in soon] == [
        ("acme", True),
        ("filed", False),
    ]
    assert len(admin.items("/expiring-secrets", within="30d")) == 3
    eventually(lambda: server.metric("sharing_secrets_expiring") == 1)

    admin.get("/usage")
    old, new = admin.get("/recipients/acme")["secrets"]
    assert datetime.now(UTC) - datetime.fromisoformat(old["lastUsed"]) < timedelta(minutes=1)
    assert new["lastUsed"] is None
    assert {r["token"] for r in server.settled().audit() if r["recipient"]} == {old["id"]}
    admin.delete(f"/recipients/acme/secrets/{old['id']}")
    assert acme.get("/shares").status == 401


@pytest.mark.slow
def test_the_recipient_commands_on_a_running_server(administered):
    server, _ = administered.serve_sales()

    def command(*arguments, token=server.admin.token):
        env = {"SHARING_SERVER_ADMIN_TOKEN": token}
        return administered.recipient(*arguments, "--server", server.admin.origin, env=env)

    flags = "--share", "sales", "--property", "tenant=2", "--comment", "Key account"
    assert command("add", "globex", *flags).status == 0
    token = json.loads((administered.folder / "profiles/globex.share").read_text())["bearerToken"]
    assert ids(server.with_token(token)) == [21, 22]
    assert not (administered.folder / "recipients").exists()
    assert "exists already" in command("add", "globex", "--profile-out", "-").log
    assert 'no share "x"' in command("grant", "globex", "s", "x").log
    assert "shares: sales, s" in command("grant", "globex", "s").output
    assert json.loads(command("ungrant", "globex", "sales", "--json").output)["shares"] == ["s"]
    assert "Key account" in command("show", "globex").output
    assert (
        "--server" in administered.recipient("list").log
        and "--server" in administered.recipient("show", "globex").log
    )
    assert len(command("list").output.splitlines()) == 2
    assert requests.get(command("invite", "globex").output.strip()).ok
    assert command("rotate", "globex", "--grace", "0").status == 0
    assert server.with_token(token).get("/shares").status == 401
    assert "not valid" in command("remove", "globex", token="wrong").log
    assert command("remove", "globex").status == 0
    server.admin.refusal(404, "GET", "/recipients/globex")


@pytest.mark.slow
def test_a_removed_file_leaves_nothing_to_a_namesake(administered):
    (administered.folder / "recipients").mkdir()
    (file := administered.folder / "recipients/hand.yaml").write_text("version: 1\nshares: [s]")
    server = administered.serve()
    used, unused = (server.admin.post("/recipients/hand/invitations")["url"] for _ in range(2))
    old = server.with_token(requests.post(used).json()["bearerToken"])
    assert administered.recipient("remove", "hand").status == 0
    file.write_text("version: 1\nshares: [other]")
    eventually(
        lambda: server.admin.request("GET", "/recipients/hand").json().get("shares") == ["other"]
    )
    assert (old.get("/shares").status, requests.post(unused).status_code) == (401, 410)
