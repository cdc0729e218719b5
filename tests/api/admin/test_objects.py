"""Shares, tables and recipients through the admin API, as recipients then find them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.support.administered import ADMIN, VIEWER, ids, table_path
from tests.support.identity_provider import IdentityProvider
from tests.support.processes import eventually

ORDERS = table_path("sales.eu.orders")


def test_from_nothing_to_rows_and_back_on_two_replicas(administered):
    (first, acme), second = administered.serve_sales(), administered.serve()
    there = second.with_token(acme.token)
    assert ids(acme) == ids(there) == [11, 12]

    second.admin.put("/recipients/ACME", shares=["SALES", "s"], properties={"tenant": 2})
    assert first.admin.get("/recipients/acme")["shares"] == ["sales", "s"]
    assert ids(acme) == ids(there, "s.d.t") == [21, 22]
    url = acme.query("sales.eu.orders").files[0]["url"]

    second.admin.delete("/recipients/acme/shares/sales")
    eventually(lambda: acme.version("sales.eu.orders").status == 404)
    assert requests.get(url).status_code == 403
    first.admin.put("/recipients/acme/shares/sales")
    first.admin.delete("/shares/sales")
    first.admin.put("/shares/sales")  # A namesake inherits neither tables nor grants.
    assert second.admin.get("/shares/sales")["schemas"] == []
    assert second.admin.get("/recipients/acme")["shares"] == ["s"]
    first.admin.delete("/recipients/acme")
    eventually(lambda: there.get("/shares").status == 401)


NO_REPORT = {"consequences": [], "warnings": []}


def test_a_reply_can_be_sent_back_and_a_stale_etag_cannot(administered):
    admin = administered.serve_sales()[0].admin
    for path in ("/shares/sales", ORDERS, "/recipients/acme"):
        found = admin.request("GET", path)
        only = {"If-Match": found.headers["ETag"]}
        assert admin.request("PUT", path, found.json(), only).json() == found.json() | NO_REPORT
        changed = admin.request("PUT", path, found.json() | {"comment": "mine"}, only)
        assert changed.headers["ETag"] == admin.request("GET", path).headers["ETag"]
        assert "has changed" in admin.refusal(412, "PUT", path, found.json(), headers=only)
        admin.refusal(412, "DELETE", path, headers=only)
        admin.refusal(412, "PUT", path, found.json(), headers={"If-None-Match": "*"})
        assert admin.get(path)["comment"] == "mine"
    share = admin.get("/shares/sales")
    admin.patch("/shares/sales", exempt="eu.more")
    admin.put(table_path("sales.eu.more"), location=str(administered.log))
    admin.refusal(412, "PUT", "/shares/sales", share, headers={"If-Match": share["etag"]})
    assert admin.put("/shares/sales", comment="no schemas")["tableCount"] == 2


def test_of_racing_changes_one_wins(administered):
    admins = [administered.serve_sales()[0].admin, administered.serve().admin]
    only = {"If-Match": admins[0].get("/recipients/acme")["etag"]}

    def change(n):
        return admins[n % 2].request("PUT", "/recipients/acme", {"comment": n}, only).status_code

    with ThreadPoolExecutor(8) as threads:
        statuses = [*threads.map(change, range(8))]
        [*threads.map(lambda n: admins[n % 2].put(f"/recipients/r{n}"), range(16))]
    assert sorted(statuses) == [200] + [412] * 7
    assert admins[1].get("/recipients/acme")["comment"] == str(statuses.index(200))
    assert len(admins[0].items("/recipients")) == len(admins[1].items("/recipients")) == 17


def test_a_change_is_refused_whole_and_as_a_file_would_be(administered):
    admin = administered.serve_sales()[0].admin
    good = {"name": "a", "location": str(administered.log)}
    before, trail = admin.get("/shares/sales"), admin.items("/trail")
    for table, expected in (
        ({"location": "/elsewhere"}, "outside admin.allowedLocations"),
        ({"maskColumns": {"id": "hash"}}, "needs a maskKey"),
        ({"window": {"column": "d", "last": "9d"}, "historyShared": True}, "cannot go with"),
        ({"formerNames": ["A"]}, "already a name"),
        ({"partitionFilter": None}, "is empty"),
    ):
        schemas = [{"name": "new", "tables": [good, good | {"name": "b"} | table]}]
        assert expected in admin.refusal(400, "PUT", "/shares/sales", {"schemas": schemas})
    admin.refusal(400, "PUT", table_path("sales.new.t"), {"location": "/elsewhere"})
    admin.refusal(409, "PUT", table_path("sales.eu.a"), good | {"formerNames": ["orders"]})
    admin.refusal(404, "PUT", table_path("none.eu.a"), good)
    assert 'no share "sale"' in admin.refusal(400, "PUT", "/recipients/b", {"shares": ["sale"]})
    admin.refusal(400, "PUT", "/recipients/b", {"tokens": [{"sha256": "0" * 64}]})
    admin.refusal(400, "PUT", "/recipients/default")
    assert (admin.get("/shares/sales"), admin.items("/trail")) == (before, trail)

    message = admin.refusal(400, "PUT", ORDERS, {"location": "/", "history_shared": True})
    administered.table["history_shared"] = True
    administered.save()
    assert 'use "historyShared"' in message and message in administered.run("check").log


@pytest.mark.slow
def test_what_files_define_is_listed_and_not_editable(administered):
    administered.add("filed", 1)
    server, _ = administered.serve_sales()
    admin = server.admin
    sources = {each["name"]: each["source"] for each in admin.items("/shares", maxResults=1)}
    assert sources == {"other": "file", "s": "file", "sales": "database"}
    assert admin.get("/recipients/filed")["file"].endswith("recipients/filed.yaml")
    assert admin.get(table_path("s.d.t"))["partitionFilter"] == {"tenant": "${recipient.tenant}"}
    for path, file in (
        ("/shares/S", "config"),
        (table_path("s.d.t"), "config"),
        ("/recipients/Filed", "filed"),
    ):
        for method in ("PUT", "DELETE"):
            message = admin.refusal(409, method, path)
            assert f"{file}.yaml" in message and "database" in message
    admin.refusal(409, "POST", "/recipients/filed/rotate")

    assert "the database has" in administered.recipient("add", "acme").log
    granted = administered.issue("add", "both", "--share", "sales", "--property", "tenant=2")
    eventually(lambda: server.with_token(granted).get("/shares").status == 200)
    assert ids(server.with_token(granted)) == [21, 22]
    (administered.folder / "recipients/acme.yaml").write_text("version: 1\nshares: [other]")
    assert "acme.yaml and in the database" in server.settled().log
    assert "acme.yaml and in the database" in administered.run("check").log
    assert admin.get("/recipients/acme")["shares"] == ["sales"]


def test_locations_stay_inside_those_allowed_and_text_stays_text(administered, monkeypatch):
    monkeypatch.setenv("PLANTED", "a secret of the server")
    administered.config["admin"]["allowedLocations"] += ["s3://lake/public", "catalog://uc/main"]
    server, acme = administered.serve_sales()
    admin, folder = server.admin, administered.folder
    (folder / "lake/link").symlink_to(folder)
    for place in (
        *(
            f"{folder}/{path}"
            for path in ("lake/..", "lake/link", "lake/link/x", "lake2", "t/../x")
        ),
        *(
            f"file://{folder}/lake/%2e%2e/x",
            "lake/x",
            "~/x",
            "${env:PLANTED}",
            "${file:/etc/hostname}",
        ),
        *("s3://lake/public/../private", "s3://lake/public2", "s3a://lake2/public"),
        "catalog://uc/main2.a.b",
    ):
        for path, body in (
            (ORDERS, {"location": place}),
            (ORDERS, {"location": f"{folder}/t", "auxiliaryLocations": [place]}),
            ("/shares/sales/schemas/eu", {"discover": place}),
            ("/shares/sales/schemas/eu", {"tableDefaults": {"auxiliaryLocations": place}}),
        ):
            assert "a secret" not in admin.refusal(400, "PUT", path, body)
        admin.refusal(400, "GET", "/storage", location=place)
    admin.patch("/shares/sales", exempt="eu.x")
    assert (
        admin.put(table_path("sales.eu.x"), location="s3a://lake/public/x")["location"]
        == "s3://lake/public/x"
    )
    assert admin.put("/shares/sales", comment="${env:PLANTED}")["comment"] == "${env:PLANTED}"
    rotated = admin.post("/recipients/acme/rotate", secret="${env:PLANTED}-long-enough")
    assert rotated["profile"]["bearerToken"] == "${env:PLANTED}-long-enough"

    admin.patch(ORDERS, location=f"{folder}/lake/later")
    (folder / "lake/later").symlink_to(folder / "t")
    assert "has become a link" in acme.query("sales.eu.orders").refusal()


@pytest.mark.slow
def test_roles_and_the_two_kinds_of_token(administered):
    with IdentityProvider() as idp:
        oidc = {"issuer": idp.url, "audience": "admin", "admins": ["ops"], "viewers": ["audit"]}
        administered.config["admin"]["oidc"] = oidc
        server, acme = administered.serve_sales(oidc=[idp.settings()])
        admin, viewer = server.admin, server.admin.with_token(VIEWER)
        federated = idp.token(aud="admin", sub="kim", groups=["ops"])
        for token in (
            acme.token,
            idp.token(groups=["ops"]),
            idp.token(aud=["admin", "sharing"], groups="ops"),
            "",
        ):
            admin.with_token(token).refusal(401, "GET", "/shares")
        for token in (ADMIN, VIEWER, federated):
            assert server.with_token(token).get("/shares").status == 401
        admin.with_token(idp.token(aud="admin", groups=["sales"])).refusal(403, "GET", "/shares")
        admin.with_token(idp.token(aud="admin", groups="audit")).refusal(403, "PUT", "/shares/x")
        admin.with_token(federated).put("/shares/x")
    assert viewer.get("/trail")["items"][0]["actor"] == "oidc:kim"
    assert requests.get(f"{server.endpoint}/api/v1/shares").status_code == 404
    admin.refusal(400, "POST", "/recipients/acme/rotate", {"secret": ADMIN})

    names = {"share": "sales", "schema": "eu", "table": "orders", "recipient": "acme", "id": "1"}
    for path, methods in viewer.get("/openapi.json")["paths"].items():
        path = path.removeprefix("/api/v1").format(**names, name="x")
        for method in methods:
            admin.with_token("wrong").refusal(401, method, path)
            reply = viewer.request(method, path)
            assert (reply.status_code == 403) == (method != "get" and path != "/check"), path
            assert not any(s in reply.text for s in (acme.token, '"sha256":"', ADMIN, VIEWER))


def test_listings_page_and_filter(administered):
    admin = administered.serve_sales()[0].admin
    for n in range(7):
        admin.put(f"/recipients/r{n}", shares=["s"] * (n % 2), comment="Größer" * (n > 4))

    def names(path, **query):
        return [each["name"] for each in admin.items(path, maxResults=2, **query)]

    assert names("/recipients") == ["acme", *(f"r{n}" for n in range(7))]
    assert names("/recipients", share="S") == ["r1", "r3", "r5"]
    assert names("/recipients", search="GRÖ") == ["r5", "r6"]
    assert names("/recipients", source="file") == []
    assert (names("/tables"), names("/tables", source="database")) == (
        ["t", "t", "orders"],
        ["orders"],
    )
    assert names("/storage", location=str(administered.log)) == ["t"]
    for query in ({"pageToken": "x"}, {"maxResults": 1001}, {"serach": "a"}, {"search": "\0"}):
        for path in ("/recipients", "/trail", "/usage"):
            admin.refusal(400, "GET", path, **query)


def test_the_trail_has_before_and_after(administered):
    server, acme = administered.serve_sales()
    admin = server.admin
    admin.put("/shares/sales", comment="=1+1")
    admin.put("/shares/sales", comment="=1+1")
    newest, rotated, *_ = trail = admin.items("/trail", maxResults=2)
    assert [entry["action"] for entry in reversed(trail)] == [
        *("share.create", "schema.create", "table.create"),
        *("recipient.create", "recipient.rotate", "share.update"),
    ]
    assert (newest["actor"], newest["subject"]) == ("ops", "sales")
    assert (newest["before"], newest["after"]) == (
        {"name": "sales"},
        {"name": "sales", "comment": "=1+1"},
    )
    assert rotated["after"]["secrets"][0]["id"] == admin.get("/recipients/acme")["secrets"][0]["id"]
    assert "sha256" not in json.dumps(trail) and acme.token not in json.dumps(trail)
    assert len(admin.items("/trail", subject="ACME")) == 2
    assert admin.items("/trail", until="2020-01-01") == []
    assert len(admin.request("GET", "/trail", format="csv").text.splitlines()) == 1 + len(trail)


def test_check_explain_and_purge(administered):
    server, _ = administered.serve_sales(rewriteLocation="copies")
    admin = server.admin
    admin.patch("/shares/sales", exempt="eu.gone")
    admin.put(table_path("sales.eu.gone"), location=str(administered.folder / "lake/gone"))
    found = admin.call("POST", "/check", search="sales.")["items"]
    assert [(each["subject"], each["failed"]) for each in found] == [
        ("sales.eu.gone", True),
        ("sales.eu.orders", False),
    ]
    explained = admin.get(f"{ORDERS}/explain", recipient="acme")
    assert sorted(row["id"] for row in explained["sample"]) == [11, 12]
    assert admin.with_token(VIEWER).get(f"{ORDERS}/explain", recipient="acme")["sample"] == []
    commits = admin.items(f"{ORDERS}/commits", maxResults=2)
    assert [(each["version"], each["addedFiles"], each["removedFiles"]) for each in commits] == [
        (2, 2, 0),
        (1, 2, 0),
        (0, 0, 0),
    ]
    assert admin.get(f"{ORDERS}/facts")["files"] == 4
    assert admin.post(f"{ORDERS}/purge")["version"] == 2
    assert '"id":11' in administered.run("explain", "sales.eu.orders", "--as", "acme").output


@pytest.mark.parametrize(
    "body", [b"[1]", b"{", b'{"comment": "\\ud800"}', b"[" * 5000, b" " * (5 << 20)], ids=range(5)
)
def test_bad_bodies(administered, body):
    admin = administered.serve().admin
    reply = requests.put(
        f"{admin.url}/shares/x", body, headers={"Authorization": f"Bearer {ADMIN}"}
    )
    assert reply.status_code == (413 if len(body) > 1 << 20 else 400) and reply.json()["message"]
