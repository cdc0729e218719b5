"""The console, without a browser. test_browser_full.py has one."""

import re
import time

import pytest
import requests

from tests.support.administered import ADMIN, VIEWER, ids, table_path
from tests.support.identity_provider import IdentityProvider
from tests.support.logs import Log, field, metadata, protocol
from tests.support.pages import Visitor, column_field, console_of
from tests.support.processes import eventually

HOSTILE = "</textarea><script>alert(1)</script>'\"&amp;{{7*7}}"
NAME = "<img&src=x>\"'#?%41"
ORDERS = "sales.eu.orders"


@pytest.mark.slow
def test_every_page_keeps_text_as_text_and_a_viewer_gets_no_control(administered):
    administered.add("filed", 1)
    server, acme = administered.serve_sales()
    log = Log(administered.folder / "lake" / NAME, protocol(), metadata(field(HOSTILE, "string")))
    log.commit(log.data("a", **{HOSTILE: [HOSTILE]}))
    server.admin.put(
        table_path(f"{NAME}.a.b").partition("/schemas")[0], comment=HOSTILE, displayName=HOSTILE
    )
    server.admin.put(table_path(f"{NAME}.{NAME}.{NAME}"), location=str(log), comment=HOSTILE)
    server.admin.put(
        "/recipients/acme",
        shares=["sales", NAME],
        comment=HOSTILE,
        properties={HOSTILE: HOSTILE, "tenant": 1},
    )
    server.admin.post("/recipients/acme/invitations")
    acme.query(ORDERS, startingVersion=1)
    server.admin.get("/usage")

    pages, trail = console_of(server).crawl(), server.admin.items("/trail")
    assert len(pages) > 50 and sum(HOSTILE in page.text for page in pages.values()) > 10
    for url, page in pages.items():
        assert page.status == 200, (url, page.text)
        assert [
            tag
            for tag, given in page.tags
            if tag in ("script", "img") and "assets/" not in given.get("src", "")
        ] == []
        assert "default-src 'none'" in page.reply.headers["Content-Security-Policy"]
        assert acme.token not in page.reply.text and ADMIN not in page.reply.text
    assert server.admin.items("/trail") == trail  # No GET changes anything.

    viewer = console_of(server, VIEWER)
    shown = viewer.crawl()
    for url, page in shown.items():
        assert page.status == 200, url
        assert {form.get("action") for form, _ in page.forms if form.get("method") == "post"} == {
            "sign-out"
        }
    csrf = viewer.open("").forms[0][1]
    for url in pages.keys() - shown.keys():
        assert (
            viewer.session.get(url).status_code == viewer.session.post(url, csrf).status_code == 403
        ), url
    assert "config.yaml" in pages[f"{server.admin.origin}/share?name=s"].text
    assert not any(
        re.search(r"(edit|remove|rotate)[a-z-]*\?name=(s|s.d.t|filed)$", url) for url in pages
    )


@pytest.mark.slow
def test_sessions_hold_across_replicas_and_end_with_the_token(administered):
    first, second = administered.serve(), administered.serve()
    stranger = Visitor(f"{first.admin.origin}/")
    refused = stranger.open("shares").submit(token="a wrong one")
    assert (refused.status, refused.marked) == (
        401,
        ["token"],
    ) and "a wrong one" not in refused.reply.text
    arrived = refused.submit(token=f" {ADMIN}\n")
    assert arrived.url.endswith("/shares")
    assert re.search("HttpOnly.*SameSite=Lax", arrived.reply.history[0].headers["Set-Cookie"])
    assert stranger.open("sign-in", next="//elsewhere.invalid").url == stranger.root

    form = stranger.open("edit-share")
    form.url = form.url.replace(first.admin.origin, second.admin.origin)
    assert form.submit(name="made", csrf="").status == 403
    assert (
        form.submit(name="made", csrf=console_of(first).open("edit-share").fields["csrf"]).status
        == 403
    )
    forged = stranger.session.post(
        form.url, form.fields | {"name": "made"}, headers={"Sec-Fetch-Site": "same-site"}
    )
    assert forged.status_code == 403
    assert stranger.session.get(f"{first.admin.url}/shares").status_code == 401
    assert "Saved" in form.submit(name="made").text

    administered.config["admin"]["tokens"][0]["token"] += "-new"
    administered.save()
    eventually(lambda: "sign-in" in stranger.open("shares").url)


@pytest.mark.slow
def test_signing_out_ends_a_copy_of_the_session_and_no_other(administered):
    first, second = administered.serve(), administered.serve()
    leaving, staying = console_of(first), console_of(first)
    copied = leaving.session.cookies.get_dict()

    def reached_with_the_copy():
        return requests.get(f"{second.admin.origin}/shares", cookies=copied).url

    assert reached_with_the_copy().endswith("/shares")
    leaving.session.post(f"{leaving.root}sign-out", leaving.open("").forms[0][1])
    assert "/sign-in" in reached_with_the_copy()
    assert "/sign-in" in leaving.open("shares").url
    assert staying.open("shares").url.endswith("/shares")


@pytest.mark.slow
def test_signing_in_through_an_identity_provider(administered):
    with IdentityProvider() as idp:
        client = {
            "clientId": "console",
            "clientSecret": "hush",
            "admins": "ops",
            "viewers": "audit",
        }
        administered.config["admin"]["oidc"] = {"issuer": idp.url, "audience": "admin", **client}
        root = f"{administered.serve().admin.origin}/"

        def sign_in(**person):
            idp.person = {"sub": "kim", **person}
            return Visitor(root).open("oidc-start", next="trail")

        assert (page := sign_in(groups=["ops"])).url.endswith(
            "/trail"
        ) and "oidc:kim admin" in page.text
        assert "oidc:kim viewer" in sign_in(groups="audit").text
        assert sign_in(groups="sales").status == 403
        assert (
            sign_in(groups="ops", nonce="another").status
            == sign_in(groups="ops", aud="other").status
            == 401
        )
        assert "Sign out" not in Visitor(root).open(page.reply.history[-1].url).text
        brief = sign_in(groups="ops", exp=time.time() + 2).visitor
        cookies = brief.session.cookies.get_dict()
        eventually(lambda: "sign-in" in requests.get(root, cookies=cookies).url)


def test_a_refused_form_keeps_what_was_typed_and_nobody_is_overwritten(administered):
    server, _ = administered.serve_sales()
    console = console_of(server)
    typed = {
        "name": "globex",
        "comment": "two\r\nlines",
        "allowedIps": "10.0.0.0/8",
        "properties": "a = b",
    }
    for key, wrong in (
        ("name", "a b"),
        ("name", "ACME"),
        ("allowedIps", "10.0.0.300"),
        ("properties", "a"),
    ):
        page = console.open("edit-recipient").submit(typed | {key: wrong})
        assert page.status in (400, 412) and page.marked == [key]
        assert page.fields.items() >= (typed | {key: wrong}).items()

    mine, theirs = (console.open("edit-recipient", name="acme") for _ in range(2))
    assert "Saved" in theirs.submit(comment="theirs", selfRotation="false").text
    page = mine.submit(comment="mine")
    assert (page.status, page.fields["comment"]) == (412, "mine") and "theirs" in page.text
    assert server.admin.get("/recipients/acme")["comment"] == "theirs"
    assert "Saved" in page.submit().text
    saved = server.admin.get("/recipients/acme")
    assert (saved["comment"], saved["selfRotation"]) == ("mine", False)


@pytest.mark.slow
def test_a_change_says_whom_it_affects_before_it_is_made(administered):
    administered.issue("add", "filed", "--share", "s")
    server, acme = administered.serve_sales(rewriteLocation="copies")
    server.admin.put("/recipients/without", shares=["sales"])
    console = console_of(server)
    for page, expected in (
        (
            console.open("edit-table", name=ORDERS).submit(rowFilter="id > 11"),
            "streams must start again from a snapshot. For acme, without.",
        ),
        (
            console.open("edit-table", name=ORDERS).submit(historyShared=""),
            "sales.eu.orders: streams stop",
        ),
        (
            console.open("edit-recipient", name="acme").submit(properties="tenant = 2"),
            "its streams of the share sales must start again",
        ),
        (
            console.open("edit-recipient", name="acme").submit(properties=""),
            "it loses rows of the share sales",
        ),
        (
            console.open("edit-recipient", name="acme").submit(allowedIps="10.0.0.0/8"),
            "everywhere but 10.0.0.0/8",
        ),
        (console.open("remove-table", name=ORDERS), "ends. For acme, without."),
        (
            console.open("ungrant", name="acme", share="sales"),
            "acme: access to the share sales ends.",
        ),
        (console.open("remove-recipient", name="acme"), "all access ends"),
        (deleting := console.open("delete-share", name="sales"), "ends. For acme, without."),
    ):
        assert expected in page.text
    assert ids(acme) == [11, 12]
    assert "Saved" in console.open("edit-table", name=ORDERS).submit(comment="harmless").text
    question = console.open("edit-table", name=ORDERS).submit(rowFilter="id > 11")
    assert question.submit(back="1").fields["rowFilter"] == "id > 11"
    assert "Saved" in question.confirm().text and ids(acme) == [12]

    server.admin.put("/recipients/late", shares=["sales"])
    assert "For acme, late, without" in (again := deleting.confirm()).text
    assert "Deleted" in again.confirm().text and acme.version(ORDERS).status == 404


@pytest.fixture
def people(administered):
    address = {"type": "struct", "fields": [field("city", "string"), field("street", "string")]}
    columns = field("id", "long"), field("email", "string"), field("address", address)
    log = Log(administered.folder / "lake/people", protocol(), metadata(*columns))
    log.commit(
        log.data("a", id=[1], email=["kim@example.com"], address=[{"city": "Ulm", "street": "Au"}])
    )
    server, _ = administered.serve_sales(rewriteLocation="copies", maskKey="k" * 32)

    def edit(keys, fields):
        path = table_path("sales.eu.people")
        server.admin.call("PUT", path, keys | {"location": str(log)}, widen="true")
        page = console_of(server).open("edit-table", name="sales.eu.people").submit(fields)
        asked, page = page.text, page.confirm() if "Confirm the change" in page.text else page
        page.asked = asked
        saved = server.admin.get(path)
        return page, {key: saved[key] for key in saved if "olumns" in key or key in keys}

    return edit


@pytest.mark.slow
def test_the_policy_editor_changes_only_what_was_edited(people):
    exact = {
        "hideColumns": ["Address"],
        "rowFilter": "id > 0\r\nAND id < 9",
        "startVersion": 1,
        "formerNames": ["p"],
    }
    assert people(exact, {"comment": "new"})[1] == exact
    masked = exact | {"maskColumns": {"email": "last4"}}
    assert people(exact, {column_field("email"): "last4", "onlyListed": "off"})[1] == masked
    assert people(exact, {column_field("email"): "last4"})[1] == masked | {
        "columns": ["id", "email"]
    }
    assert people(exact, {column_field("address.city"): "shown"})[1]["hideColumns"] == [
        "address.street"
    ]
    listed = {"columns": ["id", "address.*"]}
    assert people(listed, {column_field("id"): "hash"})[1] == listed | {
        "maskColumns": {"id": "hash"}
    }
    assert people(listed, {column_field("address.city"): "hidden"})[1] == {
        "columns": ["id", "address.street"]
    }
    assert people({}, {"onlyListed": "on", column_field("email"): "hidden"})[1] == {
        "columns": ["id", "address.city", "address.street"]
    }

    assert (
        "Address is no longer hidden"
        in people(exact, {column_field("address.city"): "shown"})[0].asked
    )
    renamed = {"hideColumns": ["mail"]}
    page, saved = people(renamed, {column_field("id"): "hash"})
    assert saved == renamed and "no column mail" in page.text
    drop = {f"stray-{b'hideColumns mail'.hex()}": "on", column_field("email"): "hidden"}
    assert people(renamed, drop)[1] == {"columns": ["id", "address.city", "address.street"]}

    for wrong in ("id >", "missing = 1"):
        page, saved = people({}, {"rowFilter": wrong, column_field("email"): "hidden"})
        assert (page.marked, page.fields[column_field("email")], saved) == (
            ["rowFilter"],
            "hidden",
            {},
        )
    page, saved = people(
        {},
        {
            "preview": "1",
            "recipient": "acme",
            column_field("email"): "last4",
            column_field("address.street"): "hidden",
        },
    )
    assert ".com" in page.text and "Ulm" in page.text and saved == {}
    assert "kim@" not in page.text and '"Au"' not in page.text


@pytest.mark.slow
def test_the_overview_names_what_needs_attention(administered):
    server, acme = administered.serve_sales()
    console = console_of(server)
    server.admin.patch("/shares/sales", exempt="eu.gone")
    server.admin.put(table_path("sales.eu.gone"), location=str(administered.folder / "lake/gone"))
    server.admin.post("/recipients/acme/rotate", expires="3d")
    acme.query(ORDERS, startingVersion=1, endingVersion=1)
    server.admin.get("/usage")
    cause = acme.version("sales.eu.gone").refusal().partition(" (request")[0]
    cause = cause.replace("The provider must", "You must")
    assert f"sales.eu.gone {cause}" in console.open("failing-tables").text
    assert "Ends in 3 days" in console.open("").text
    assert (
        "At version 1 of 2" in (text := console.open("late-streams").text)
        and "1 version behind" in text
    )

    acme.query(ORDERS, startingVersion=2)
    eventually(lambda: "keeping up" in console.open("late-streams").text)
    assert console.open("usage", format="csv").reply.text.startswith(
        '\ufeff"month","day","recipient"'
    )


def test_warnings_cover_discovered_tables_and_columns_go_by_the_schema(administered):
    server, _ = administered.serve_sales(rewriteLocation="copies")
    log = Log(
        administered.folder / "lake/p",
        protocol(),
        metadata(field("user", "string"), field("user.ssn", "string")),
    )
    defaults = {"rowFilter": "user = ${recipient.user}"}
    server.admin.put("/shares/sales/schemas/found", discover=str(log), tableDefaults=defaults)
    server.admin.put("/recipients/acme", shares=["sales"], properties={"user": "kim"})
    console = console_of(server)
    assert (
        "acme: it loses rows of the share sales"
        in console.open("edit-recipient", name="acme").submit(properties="").text
    )
    server.admin.put("/shares/private")
    page = console.open("add-tables", share="private", location=log).submit({"table-1": str(log)})
    assert "sales.found.p: it is no longer discovered" in page.text and "For acme" in page.text
    server.admin.put(table_path("private.d.p"), location=str(log), hideColumns="user")
    fields = console.open("edit-table", name="private.d.p").fields
    assert (fields[column_field("user")], fields[column_field("user.ssn")]) == ("hidden", "shown")
