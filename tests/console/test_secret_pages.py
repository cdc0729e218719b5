"""What the pages offer and say about secrets."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.pages import Visitor, console_of, portal_of
from tests.support.processes import eventually

pytestmark = pytest.mark.slow


def days_left(server, name="acme"):
    end = datetime.fromisoformat(server.admin.get(f"/recipients/{name}")["secrets"][-1]["expires"])
    return round((end - datetime.now(UTC)) / timedelta(days=1))


def revoke_newest(server, name="acme"):
    id = server.admin.get(f"/recipients/{name}")["secrets"][-1]["id"]
    console_of(server).open("revoke", name=name, id=id).confirm()


def choices(page):
    return [given["value"] for tag, given in page.tags if tag == "option"]


def test_a_rotation_takes_after_the_last_secret_even_if_that_was_revoked(administered):
    server, _ = administered.serve_sales()
    console = console_of(server)
    for lifetime, days in (("", 90), ("30d", 30)):
        console.open("rotate", name="acme").submit(grace="24h", expires=lifetime)
        revoke_newest(server)
        reply = console.open("rotate", name="acme").submit().reply
        assert days_left(server) == days and f"ends in {days} days" in reply.headers["Form-Note"]

    server.admin.put("/recipients/robot", shares=["sales"])
    profile = server.admin.post("/recipients/robot/rotate", type="oauth", expires="7d")["profile"]
    Visitor(f"{server.endpoint}/portal/", profile["clientSecret"]).open("")
    seen = eventually(lambda: server.admin.get("/recipients/robot")["lastSeen"])
    revoke_newest(server, "robot")
    assert "clientSecret" in console.open("rotate", name="robot").submit().reply.json()
    assert days_left(server, "robot") == 7
    assert server.admin.get("/recipients/robot")["lastSeen"] >= seen
    assert "never" not in console.open("recipients", search="robot").text

    revoke_newest(server, "robot")
    server.admin.delete("/recipients/robot")
    server.admin.put("/recipients/robot")
    assert "bearerToken" in server.admin.post("/recipients/robot/rotate")["profile"]


def test_a_secret_that_ends_soon_is_named_on_every_page_and_gets_no_false_grace(administered):
    server, acme = administered.serve_sales(selfRotation=True)
    lasting = portal_of(acme)
    assert "Your secret ends" not in lasting.open("").text
    assert choices(lasting.open("secret")) == ["24h", "7d", "1h", "0"]

    token = server.admin.post("/recipients/acme/rotate", expires="3h", grace=0)["profile"]
    portal = portal_of(server.with_token(token["bearerToken"]))
    pages = portal.crawl()
    assert len(pages) > 5
    for url, page in pages.items():
        assert ("expires in 3 hours" if "secret" in url else "ends in 3 hours") in page.text, url
    for page in (portal.open("secret"), console_of(server).open("rotate", name="acme")):
        assert choices(page) == ["7d", "1h", "0"]
        assert "Until it expires anyway, in 3 hours" in page.text and "7 days" not in page.text


def test_an_invitations_profile_signs_in_over_another_recipients_session(administered):
    server, acme = administered.serve_sales()
    server.admin.put("/recipients/globex")
    invitation = portal_of(acme).open(server.admin.post("/recipients/globex/invitations")["url"])
    token = invitation.submit().reply.json()["bearerToken"]
    sign_in = invitation.visitor.open(next(url for url in invitation.links if "sign-in" in url))
    assert "You are signed in as acme" in sign_in.text
    arrived = sign_in.submit(token=token)
    assert "globex" in arrived.text and "sales.eu.orders" not in arrived.text
