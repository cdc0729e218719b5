"""Forms that are sent again, without a script. test_forms_full.py has a browser."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from sharing_server.config.recipients import utc_text
from sharing_server.console.apps import CONSOLE_ROUTES, PORTAL_ROUTES
from tests.support.administered import ADMIN, VIEWER, table_path
from tests.support.forms import CHANGES, WITHOUT_A_CHANGE
from tests.support.pages import Page, Visitor, console_of, portal_of
from tests.support.processes import eventually


def test_every_form_is_tried_in_chromium():
    """If this fails for a new form, add it to `CHANGES`."""
    posted = {route.path for route in (*CONSOLE_ROUTES, *PORTAL_ROUTES) if "POST" in route.methods}
    assert posted == {case.route for case in CHANGES} | WITHOUT_A_CHANGE


def sent_to_both(page, first, second, **fields):
    """Sends a form to two replicas at once, and to each of them once more."""

    def send(port):
        copy = Page(page.visitor, page.reply)
        copy.url = page.url.replace(str(first), str(port))
        return copy.submit(fields)

    with ThreadPoolExecutor() as pool:
        return [*pool.map(send, (first, second)), send(second), send(first)]


@pytest.mark.slow
def test_a_form_that_reaches_two_replicas_is_carried_out_once(administered):
    first, acme = administered.serve_sales(selfRotation=True)
    second, console = administered.serve(), console_of(first)
    admin_ports = [each.admin.origin.rpartition(":")[2] for each in (first, second)]
    before = len(first.admin.items("/trail"))

    for page in sent_to_both(console.open("edit-recipient"), *admin_ports, name="new"):
        assert "Created" in page.text
    invited = sent_to_both(console.open("invite", name="new"), *admin_ports)
    (code,) = {page.text.partition("code=")[2].split()[0] for page in invited}
    invitation = Visitor(first.endpoint).open(f"{first.endpoint}/invitation", code=code)
    secrets = [code, invitation.fields["formId"]]
    for replies in (
        sent_to_both(invitation, first.port, second.port),
        sent_to_both(console.open("rotate", name="new"), *admin_ports),
        sent_to_both(portal_of(acme).open("secret"), first.port, second.port, grace="0"),
    ):
        (token,) = {page.reply.json()["bearerToken"] for page in replies}
        assert second.with_token(token).get("/shares").status == 200
        secrets.append(token)
    for page in sent_to_both(console.open("remove-recipient", name="new"), *admin_ports):
        assert "Nothing was done" not in page.text
    assert sorted(each["action"] for each in first.admin.items("/trail")[:-before]) == [
        *("invitation.create", "invitation.redeem", "recipient.create", "recipient.issue"),
        *("recipient.rotate", "recipient.rotate"),
    ]
    stored = b"".join(p.read_bytes() for p in administered.folder.rglob("*") if p.is_file())
    assert [each for each in secrets if each.encode() in stored] == []


def age_receipts(provider):
    then = utc_text(datetime.now(UTC) - timedelta(minutes=61))
    with closing(sqlite3.connect(provider.folder / ".sharing-server/admin.sqlite")) as database:
        database.execute("UPDATE form_receipts SET time = ?", [then])
        database.commit()


@pytest.mark.slow
def test_a_secret_is_given_again_only_to_its_sender_while_it_is_live_and_new(administered):
    administered.config["admin"]["tokens"].append(
        {"name": "second", "token": f"{ADMIN}2", "role": "admin"}
    )
    server, acme = administered.serve_sales(selfRotation=True)
    own, console = portal_of(acme).open("secret"), console_of(server)
    token = own.submit().reply.json()["bearerToken"]
    sender, own.visitor = own.visitor, portal_of(acme)
    assert token not in (page := own.submit()).text and "new invitation" in page.text
    own.visitor = sender
    assert own.submit().reply.json()["bearerToken"] == token

    rotation, invitation = console.open("rotate", name="acme"), console.open("invite", name="acme")
    assert "dss1_" in rotation.submit().text and "dsi1_" in invitation.submit().text
    strangers = Visitor(console.root), console_of(server, VIEWER), console_of(server, f"{ADMIN}2")
    for visitor, status in zip(strangers, (401, 403, 410), strict=True):
        for form in (rotation, invitation):
            page = Page(visitor, form.reply).submit()
            assert page.status == status and "This has been done" in page.text
            assert "dss1_" not in page.reply.text and "dsi1_" not in page.reply.text

    newest = server.admin.get("/recipients/acme")["secrets"][-1]["id"]
    server.admin.delete(f"/recipients/acme/secrets/{newest}")
    assert "Rotate once more" in rotation.submit().text
    trail = server.admin.items("/trail")
    age_receipts(administered)
    assert invitation.submit().status == own.submit().status == 410
    assert server.admin.items("/trail") == trail


@pytest.mark.slow
def test_without_a_script_a_form_outlasts_its_session_and_its_table(administered):
    server, _ = administered.serve_sales()
    console, path = console_of(server), table_path("sales.eu.orders")
    form = console.open("edit-table", name="sales.eu.orders")
    console.session.post(f"{console.root}sign-out", form.forms[0][1])
    kept = form.submit(comment="typed <with> care")
    assert kept.status == 401 and "Nothing was done. Your session has ended" in kept.text
    assert "typed <with> care" in kept.text and "comment" not in server.admin.get(path)
    (sign_in,) = (url for url in kept.links if "sign-in" in url)
    assert console.open(sign_in).submit(token=ADMIN).url == form.url
    assert (
        "Saved" in kept.submit().text and server.admin.get(path)["comment"] == "typed <with> care"
    )

    form = console.open("edit-table", name="sales.eu.orders")
    server.admin.delete(path)
    kept = form.submit(comment="more")
    assert "Nothing was done. The schema sales.eu has no table" in kept.text
    assert (kept.status, kept.fields["comment"]) == (404, "more")
    for page, query in (
        ("remove-table", {"name": "sales.eu.orders"}),
        ("delete-share", {"name": "gone"}),
        ("remove-recipient", {"name": "gone"}),
    ):
        assert (gone := console.open(page, **query)).status == 200 and "gone already" in gone.text


@pytest.mark.slow
def test_a_form_with_other_values_or_from_elsewhere_is_not_taken_for_granted(administered):
    server = administered.serve()
    console = console_of(server)
    form = console.open("edit-share")
    assert "Saved" in form.submit(name="one").text
    warned = form.submit(name="two")
    assert warned.status == 409 and "sent before with other values" in warned.text
    assert server.admin.request("GET", "/shares/two").status_code == 404
    assert "Saved" in warned.submit().text
    eventually(lambda: server.admin.get("/shares/two"))

    # A page that another site has caused must not turn into a form that works.
    forged = Page(console, console.session.post(form.url, {"name": "forged", "csrf": "x"}))
    assert forged.status == forged.submit().status == 403
    headers = {"Sec-Fetch-Site": "cross-site"}
    assert "forged" not in console.session.post(form.url, {"name": "forged"}, headers=headers).text
    assert server.admin.request("GET", "/shares/forged").status_code == 404
