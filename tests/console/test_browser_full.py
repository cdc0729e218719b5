"""Debian's Chromium against the real server. SCREENSHOTS=FOLDER keeps a picture of every page."""

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import delta_sharing
import duckdb
import pyarrow as pa
import pytest
import requests
from deltalake import write_deltalake
from playwright.sync_api import expect

from tests.support.administered import ADMIN, table_path
from tests.support.browser import browser_context, click, control, downloaded
from tests.support.engines import duck
from tests.support.manual import PROJECT
from tests.support.minio import free_port
from tests.support.nginx import nginx_command
from tests.support.processes import eventually
from tests.support.push import FolderStore, Receiver, in_state, serve_orders

LOOKS = {"wide": (1280, 800, "light"), "dark": (1280, 800, "dark"), "narrow": (375, 700, "light")}
OVERFLOWING = """[...document.querySelectorAll("button, .button, .scroll:not(:has(.data))")]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.textContent.trim())"""


@pytest.fixture
def page():
    with browser_context() as context:
        yield context.new_page()


def inspect(page, name):
    """In each look, it has no violation that axe-core finds, and all fits in its place."""
    expect(page.locator(".loading")).to_have_count(0, timeout=30_000)
    page.evaluate((PROJECT / ".tools/axe/node_modules/axe-core/axe.min.js").read_text())
    for look, (width, height, scheme) in LOOKS.items():
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        if folder := os.getenv("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{look}-{name}.png"), full_page=True)
        found = page.evaluate("axe.run({preload: false})")["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], (name, look)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, look)
        assert page.evaluate(OVERFLOWING) == [], (name, look)
    page.set_viewport_size({"width": 1280, "height": 800})


def test_every_page_of_the_demo(page, start, tmp_path):
    demo = start("demo", "--port", 0)
    link = eventually(lambda: re.search(r"(\S+/)sign-in\?link=\S+", demo.output))
    page.goto(link[1])
    inspect(page, "sign-in")
    page.goto(link[0])
    assert page.url == link[1] and "has been used" in requests.get(link[0]).text
    eventually(lambda: page.goto(f"{link[1]}streams") and "keeping up" in page.content())
    customers, view = "name=partners.shop.customers", "name=partners.shop.bestsellers"
    for path in (
        *(
            "",
            "health",
            "streams",
            "expiring",
            "contracts",
            "shares",
            "share?name=partners",
            "share?name=demo",
        ),
        *("edit-share", "delete-share?name=partners", "tables", "tables?search=none"),
        *(
            f"table?{customers}",
            f"table-history?{customers}",
            "edit-table?name=partners.shop.sales",
        ),
        *("edit-view?share=partners", f"edit-view?{view}", f"table?{view}"),
        f"add-tables?share=partners&location={tmp_path}/.sharing-server/demo",
        *("recipients", "recipient?name=acme", "recipient-secrets?name=acme", "edit-recipient"),
        *("recipient-usage?name=acme", "recipient-requests?name=acme", "invite?name=acme"),
        *("rotate?name=acme", "jobs", "usage", "reads", "trail", "recipient?name=nobody"),
    ):
        page.goto(link[1] + path)
        if path in ("reads", "trail"):
            page.locator("summary").first.click()
        inspect(page, re.sub(r"\W+", "-", path.partition("&")[0]) or "overview")
    page.goto(f"{link[1]}usage")
    page.fill("#since", "2020-02-01"), page.fill("#until", "2020-02-29")
    name = downloaded(page, "Download CSV", tmp_path / "usage.csv")  # Without Apply.
    assert name == "usage-from-2020-02-01-to-2020-02-29.csv"


@pytest.fixture
def behind_a_proxy(administered, tmp_path):
    """Both ports under path prefixes of one origin. Gives the console's URL."""
    port, proxy = free_port(), free_port()
    origin = f"http://127.0.0.1:{proxy}"
    administered.config["admin"] |= {"port": port + 1, "publicUrl": f"{origin}/inside/console"}
    administered.serve(
        port=port,
        publicUrl=f"{origin}/data",
        rewriteLocation="copies",
        maskKey="k" * 32,
        selfRotation=True,
        portal={"name": "Initech Data"},
    )
    places = {"/data/": port, "/inside/console/": port + 1}
    routes = "".join(
        f"location {path} {{ proxy_pass http://127.0.0.1:{to}/; }}" for path, to in places.items()
    )
    site = f"access_log off; server {{ listen 127.0.0.1:{proxy}; {routes} }}"
    with subprocess.Popen(nginx_command(tmp_path, site)) as nginx:
        eventually((tmp_path / "nginx.pid").exists)
        yield f"{origin}/inside/console/"
        nginx.terminate()


def test_from_an_empty_console_to_a_recipients_rows(page, behind_a_proxy, tmp_path):
    people = {
        "id": [1, 2, 3],
        "email": ["a@x.example", "b@x.example", "c@x.example"],
        "pay": [7, 8, 9],
    }
    write_deltalake(
        tmp_path / "lake/crm/people", pa.table(people | {"country": ["DE", "JP", "DE"]})
    )
    page.goto(behind_a_proxy)
    for _ in range(3):  # By keyboard: past the link that skips, and the name of the site.
        page.keyboard.press("Tab")
    page.keyboard.type(f"{ADMIN}\n")
    click(page, "Shares")
    click(page, "New share")
    page.get_by_label("Name", exact=True).fill("my sales")
    page.get_by_label("Description").fill("People who buy from us")
    click(page, "Create share")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    inspect(page, "refused")
    page.keyboard.press("Control+a")
    page.keyboard.type("sales\n")

    expect(page.get_by_role("status")).to_be_visible()
    click(page, "Recipients")
    click(page, "New recipient")
    page.get_by_label("Name").fill("acme")
    page.get_by_label("sales").check()
    page.get_by_label("Properties").fill("country = DE")
    click(page, "Create recipient")
    for name in (
        "sales",
        "Add tables",
        f"{tmp_path}/lake/",
        "crm/",
        "Set a policy first for people",
    ):
        click(page, name)
    page.get_by_label("email").select_option("hash")
    page.get_by_label("pay").select_option("hidden")
    page.get_by_label("Row filter").fill("country = ${recipient.country}")
    page.get_by_label("As the recipient").fill("acme")
    click(page, "Preview")
    expect(page.locator("#preview")).to_contain_text("2 of 3 rows")
    inspect(page, "preview")
    click(page, "Save")
    inspect(page, "confirm")
    click(page, "Confirm and save")

    for name in ("Recipients", "acme", "Invite", "Make the link"):
        click(page, name)
    inspect(page, "invited")
    click(page, "Copy the link")
    page.goto(link := page.evaluate("navigator.clipboard.readText()"))
    inspect(page, "invitation")
    profile = tmp_path / "acme.share"
    assert downloaded(page, "Download acme.share", profile) == "acme.share"
    inspect(page, "invitation-done")
    rows = delta_sharing.load_as_pandas(f"{profile}#sales.default.people")
    assert (sorted(rows["id"]), [*rows]) == ([1, 3], ["id", "email", "country"])
    assert not any("@" in email for email in rows["email"])
    page.goto(link)
    inspect(page, "invitation-used")

    click(page, "sign in with it")
    inspect(page, "portal-sign-in")
    page.get_by_label("Your profile file").set_input_files(profile)
    click(page, "Sign in")
    inspect(page, "portal-tables")
    click(page, "sales.default.people")
    inspect(page, "portal-table")
    expect(page.get_by_role("region", name="Some rows")).to_contain_text(rows["email"][0])
    page.get_by_label("Format").select_option("csv")
    downloaded(page, "Download", tmp_path / "people.csv")
    assert len((tmp_path / "people.csv").read_text().splitlines()) == 3
    click(page, "Your secret")
    inspect(page, "portal-secret")
    downloaded(page, "Rotate and download the new profile", renewed := tmp_path / "new.share")
    assert renewed.read_text() != profile.read_text()
    assert len(delta_sharing.load_as_pandas(f"{renewed}#sales.default.people")) == 2
    assert {cookie["path"] for cookie in page.context.cookies()} == {
        "/inside/console",
        "/data/delta-sharing/portal",
    }

    page.goto(f"{behind_a_proxy}rotate?name=acme")
    page.get_by_label("Grace").select_option("0")
    downloaded(page, "Rotate and download the profile", profile)
    assert len(delta_sharing.load_as_pandas(f"{profile}#sales.default.people")) == 2
    with pytest.raises(requests.HTTPError, match="401"):
        delta_sharing.load_as_pandas(f"{renewed}#sales.default.people")


@pytest.mark.parametrize(
    ("type", "doors"), [("bearer", {}), ("oauth", {}), ("bearer", {"iceberg": False})]
)
def test_snippets_work_as_pasted(page, administered, tmp_path, monkeypatch, type, doors):
    server, _ = administered.serve_sales(doors=doors, rewriteLocation="copies")
    link = server.admin.post("/recipients/acme/invitations", type=type)["url"]
    (tmp_path / "acme.share").write_bytes(requests.post(link).content)
    monkeypatch.chdir(tmp_path)
    page.goto(f"{server.endpoint}/portal/table?name=sales.eu.orders")
    page.get_by_label("Your profile file").set_input_files("acme.share")
    click(page, "Sign in")
    with duck() as connection:
        monkeypatch.setattr(duckdb, "sql", connection.sql)
        for tool in ("Polars", "DuckDB", *(() if doors else ["PyIceberg"]), "pandas"):
            page.locator("summary", has_text=tool).click()
            click(page, f"Copy the code for {tool}")
            exec(page.evaluate("navigator.clipboard.readText()"), names := {})
            assert sorted(pa.table(names["rows"])["id"].to_pylist()) == [11, 12], tool
        connection.sql("DETACH DATABASE IF EXISTS shared")


def test_the_pages_of_push_and_of_downloads(page, administered, tmp_path):
    with Receiver() as receiver, FolderStore(tmp_path / "store") as store:
        server, _ = serve_orders(administered, {"historyShared": True})
        receiver.statuses[path := "/hooks/" + "long" * 20] = 410
        server.admin.put("/recipients/a/webhooks/pipeline", url=receiver.url + path)
        server.admin.put("/recipients/a/destinations/lake", **store.destination("incoming"))
        (
            in_state(server, "a/webhooks/pipeline", "off"),
            in_state(server, "a/destinations/lake", "ok"),
        )
        token = server.admin.post("/recipients/a/rotate")["profile"]["bearerToken"]
        for url, secret, name in (
            (f"{server.admin.origin}/recipient-push?name=a", server.admin.token, "push"),
            (f"{server.endpoint}/portal/deliveries", token, "portal-deliveries"),
        ):
            page.goto(url)
            page.locator("[name=token]").fill(secret)
            click(page, "Sign in")
            page.get_by_role("button", name="the destination lake").click()
            expect(page.get_by_role("status")).to_contain_text("has succeeded")
            inspect(page, name)
    for name in ("Tables", "sales.eu.orders", "Choose columns, rows or changes"):
        click(page, name)
    inspect(page, "portal-download")
    page.get_by_label("Format").select_option("jsonl")
    page.get_by_label("email").uncheck()
    page.get_by_label("Only rows where").fill("amount > 10")
    downloaded(page, "Download", tmp_path / "orders")
    assert (tmp_path / "orders").read_text() == '{"id":3,"tenant":"a","amount":30}\n'


def test_long_names_and_many_columns_on_a_phone(page, administered, tmp_path):
    long = "a_name_that_goes_on" * 4
    columns = {f"{long}_{number}": [number] for number in range(120)}
    write_deltalake(tmp_path / f"lake/{long}", pa.table(columns))
    server, name = administered.serve(), f"{long}.{long}.{long}"
    server.admin.put(f"/shares/{long}")
    server.admin.put(table_path(name), location=str(tmp_path / f"lake/{long}"))
    token = server.admin.onboard(long, shares=[long])
    eventually(lambda: server.with_token(token).query(name).status == 200)
    console, portal = f"{server.admin.origin}/", f"{server.endpoint}/portal/"
    page.set_viewport_size({"width": 375, "height": 700})
    for root, secret in ((console, ADMIN), (portal, token)):
        page.goto(root)
        page.locator("[name=token]").fill(secret)
        click(page, "Sign in")
    expect(page.locator("header").get_by_text(long)).to_be_visible()

    for url, action in (
        (server.admin.post(f"/recipients/{long}/invitations")["url"], f"Download {long}.share"),
        (f"{console}usage?by=day,recipient,table,door", None),
        (f"{console}share?name={long}", "Add tables"),
        (f"{console}table?name={name}", "Edit policy"),
        (f"{console}edit-table?name={name}", "Save"),
        (f"{portal}table?name={name}", "Download"),
        (f"{portal}download-options?name={name}", "Download"),
    ):
        page.goto(url)
        expect(page.locator(".loading")).to_have_count(0, timeout=30_000)
        if folder := os.getenv("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"long-{urlsplit(url).path.replace('/', '-')}.png"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, url
        assert page.evaluate(OVERFLOWING) == [], url
        if action:
            assert control(page, action).bounding_box()["y"] < 700, url
        if "name=" + name in url:
            page.get_by_label("Filter columns").fill("_ON_119")
            expect(page.locator("main").get_by_text(f"{long}_119").last).to_be_visible()
            expect(page.locator("main").get_by_text(f"{long}_118").last).to_be_hidden()

    page.get_by_label("Filter columns").fill("on_1")
    click(page, "Untick them")
    page.get_by_label("Format").select_option("csv")
    downloaded(page, "Download", tmp_path / "some.csv")
    assert (tmp_path / "some.csv").read_text().splitlines()[1].count(",") == 120 - 31 - 1
