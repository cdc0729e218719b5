"""The portal, without a browser."""

import json

import pytest
import requests

from tests.support.administered import ADMIN, table_path
from tests.support.identity_provider import IdentityProvider
from tests.support.logs import Log, field, metadata, protocol
from tests.support.pages import Page, Visitor, portal_of
from tests.support.processes import eventually

HOSTILE = "<script>alert(1)</script>"


def test_a_recipient_sees_its_own_part_and_nothing_else(administered):
    server, acme = administered.serve_sales(rewriteLocation="copies")
    log = Log(
        administered.folder / "lake/p",
        protocol(),
        metadata(field(HOSTILE, "string"), field("salary", "long")),
    )
    log.commit(log.data("a", **{HOSTILE: [HOSTILE], "salary": [987654]}))
    server.admin.patch("/shares/sales", exempt="eu.*")
    server.admin.put(
        table_path("sales.eu.people"), location=str(log), hideColumns="salary", comment=HOSTILE
    )
    server.admin.put(table_path("sales.eu.unfit"), location=str(log), hideColumns="salery")
    server.admin.put("/recipients/globex", shares=["sales"])
    server.admin.put(
        "/recipients/acme", shares=["sales"], properties={"tenant": 1}, comment="pays late"
    )

    portal = portal_of(acme)
    pages = portal.crawl()
    everything = "".join(page.reply.text for page in pages.values())
    for secret in (
        "salary",
        "salery",
        "987654",
        "globex",
        "pays late",
        acme.token,
        str(log),
        HOSTILE,
    ):
        assert secret not in everything
    assert portal.open("rows", name="sales.eu.people").text.count(HOSTILE) == 2
    assert "11" in (rows := portal.open("rows", name="sales.eu.orders").text) and "21" not in rows
    text = portal.open("download", name="sales.eu.orders", format="csv", limit="").reply.text
    assert sorted(text.splitlines()[1:]) == ["11,1", "12,1"]
    for page in ("table", "rows", "columns", "download"):
        assert (
            portal.open(page, name="other.d.t").status
            == portal.open(page, name="no.d.t").status
            == 404
        )
        assert "sign-in" in Visitor(portal.root).open(page, name="sales.eu.orders").url
    for query in (
        {"name": "x"},
        {"name": "sales.eu.orders", "format": "doc"},
        {"name": "sales.eu.orders", "limit": "-1"},
    ):
        assert portal.open("download", **query).status == 400
    assert "people" not in portal.open("", search="ORD").text
    eventually(
        lambda: (
            {"portal", "export"} <= {r["door"] for r in server.audit() if r["recipient"] == "acme"}
        )
    )

    server.admin.post("/recipients/acme/rotate", grace=0)
    assert "sign-in" in portal.open("").url


def test_ways_to_sign_in(administered):
    with IdentityProvider() as idp:
        server, acme = administered.serve_sales(oidc=[idp.settings()], selfRotation=True)
        assert "s.d.t" in portal_of(server.with_token(idp.token())).open("").text
    root = f"{server.endpoint}/portal/"
    oauth = server.admin.post("/recipients/acme/rotate", type="oauth")["profile"]

    def upload(content):
        page = Visitor(root).open(root.rstrip("/"))
        return Page(
            None, page.visitor.session.post(page.url, page.fields, files={"upload": content})
        )

    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert "sales.eu.orders" in upload(json.dumps(oauth).encode(encoding)).text
    for wrong in (
        b"[]",
        b"\xff",
        b'{"bearerToken": 1}',
        b'{"bearerToken": "\\ud800"}',
        b"[" * 9000,
    ):
        assert "no profile file" in upload(wrong).text
    assert upload(b" " * 100_000).status == 413
    form = {"grant_type": "client_credentials"}
    access = requests.post(
        oauth["tokenEndpoint"], form, auth=("acme", oauth["clientSecret"])
    ).json()["access_token"]
    for token in (ADMIN, access, ""):
        assert Visitor(root).open("").submit(token=token).marked == ["token"]
    assert server.with_token(access).request("POST", "/rotate-secret").status == 401
    assert (
        "in 24 hours" in (page := portal_of(acme).open("secret")).text
        and "newer secret" in page.text
    )


@pytest.mark.slow
def test_the_portal_has_a_name_and_a_logo_and_can_be_switched_off(administered):
    (administered.folder / "logo.svg").write_text("<svg/>")
    server, acme = administered.serve_sales(portal={"name": "Initech <Data>", "logo": "logo.svg"})
    portal = portal_of(acme)
    assert "Initech <Data>" in portal.open("").text
    assert "sandbox" in portal.open("logo").reply.headers["Content-Security-Policy"]
    administered.save(portal={"enabled": False})
    eventually(lambda: portal.open("").status == 404)
    assert portal.open("download", name="sales.eu.orders").status == 404
    page = portal.open(server.admin.post("/recipients/acme/invitations")["url"])
    assert "lasts for 90 days" in page.text and not any("sign-in" in url for url in page.links)
    assert "bearerToken" in page.submit().reply.json()
    assert "was used" in page.submit(formId="").text
