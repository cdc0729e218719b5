"""Every form in Chromium, against all that can go wrong. One browser and one server serve all."""

import json
import re
from contextlib import contextmanager

import pytest
import requests
from playwright.sync_api import expect

from tests.support.administered import ADMIN, AdministeredProvider
from tests.support.browser import browser_context, click, control, downloaded
from tests.support.forms import CHANGES, FormServer
from tests.support.pages import Visitor
from tests.support.push import ORDERS, Receiver
from tests.support.servers import Server

expect.set_options(timeout=30_000)

TYPED = """form => [...new FormData(form)].filter(
    ([name]) => !["csrf", "formId", "etag", "shown", "upload"].includes(name))"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, servers = tmp_path_factory.mktemp("forms"), []

    def start(*arguments, folder=folder, **options):
        servers.append(Server(arguments, folder, **options))
        return servers[-1]

    with Receiver() as receiver:
        try:
            yield FormServer(AdministeredProvider(folder, start), receiver)
        finally:
            for server in servers:
                server.stop()


@pytest.fixture(scope="module")
def tabs(site):
    with browser_context() as context:
        context.set_default_timeout(30_000)
        yield context.new_page(), context.new_page()


def begin_session(page, site, is_of_the_portal):
    """Signs in apart from the browser's pages, as somebody would in another tab."""
    root, token = (site.portal, site.token) if is_of_the_portal else (site.console, ADMIN)
    cookies = Visitor(root, token).session.cookies
    page.context.add_cookies(
        [{"name": c.name, "value": c.value, "url": root} for c in cookies if "session" in c.name]
    )


@contextmanager
def proxy(page, *, passes_on, answers, times=None):
    """Has the page's POSTs reach the server or not, and answers with a 502 or not at all."""

    def handle(route):
        if route.request.method != "POST":
            return route.fallback()
        if passes_on:
            route.fetch()
        if answers:
            return route.fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway</h1>")
        return route.abort()

    page.route("**/*", handle, times=times)
    yield
    page.unroute("**/*")


def typed_in(page, button):
    """A tick counts by its value, as its field is named by its place in the list."""
    fields = control(page, button).locator("xpath=ancestor::form").evaluate(TYPED)
    return {(re.sub("^table-.*", "table", name), value) for name, value in fields}


def fails(page, button, words, moves_on=False):
    """Sends a form, which must say some words, keep what was typed, and be ready again."""
    before = typed_in(page, button)
    click(page, button)
    expect(page.locator("#refusal")).to_contain_text(re.compile(words, re.DOTALL))
    if not moves_on:
        assert typed_in(page, button) == before


def fill_in(page, site, case):
    page.goto(site.url_of(case))
    for name, value in case.typed.items():
        field = page.locator(f"[name='{name}']")
        if value is True:
            field.check()
        elif field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value.format(**site.places))
    if case.first_click:
        typed = typed_in(page, case.first_click)
        click(page, case.first_click)
        page.go_back()
        assert typed_in(page, case.first_click) == typed
        click(page, case.first_click)


def double_click(page, button):
    """Gives how many requests it made."""
    posts = []
    page.on("request", note := lambda request: request.method == "POST" and posts.append(request))
    control(page, button).dblclick()
    page.locator("form[aria-busy]").wait_for(state="detached")
    page.remove_listener("request", note)
    return len(posts)


@pytest.mark.parametrize("case", CHANGES, ids=lambda case: f"{case.route[1:]} {case.button}")
def test_a_change_is_made_once_whatever_goes_wrong(site, tabs, case):
    (page, other), button = tabs, case.button
    begin_session(page, site, case.is_of_the_portal)
    for tab in tabs:
        fill_in(tab, site, case)
    untouched, typed = site.effects(), typed_in(page, button)

    if case.route != "/invitation":
        page.context.clear_cookies()
        fails(page, button, "Nothing was done. Your session has ended.*Sign in again")
        begin_session(page, site, case.is_of_the_portal)
    with proxy(page, passes_on=False, answers=True, times=1):
        fails(page, button, "Nothing was done")
    with site.failing_stores():
        fails(page, button, "Nothing was done|The try has failed", moves_on=True)
    if case.first_click:  # It is back at the form that comes before the question.
        click(page, case.first_click)
    assert typed_in(page, button) == typed
    assert site.effects() == untouched

    with proxy(page, passes_on=True, answers=False):
        fails(page, button, "not known whether this was done")
    assert (once := site.effects()) != untouched
    with proxy(page, passes_on=True, answers=True):
        fails(page, button, "not known whether this was done")

    if case.ends_in == "file":
        with page.expect_download() as download:
            assert double_click(page, button) == 1
        expect(page.locator("[data-downloaded]")).to_contain_text("Its secret ends in")
        token = json.loads(download.value.path().read_text())["bearerToken"]
        assert site.server.with_token(token).get("/shares").status == 200
    else:
        assert double_click(page, button) == 1
        expect(page.locator("main")).to_contain_text(case.ends_in)
        page.go_back()
        expect(page.locator(".notice.bad:not(#refusal)")).to_have_count(0)
        if case.typed:
            name, value = [*case.typed.items()][-1]
            expect(page.locator(f"[name='{name}']")).to_have_value(value)
            expect(page.locator("#refusal")).to_contain_text("that was done")
            click(page, case.first_click or button)
            expect(page.locator("main")).to_contain_text(re.compile(f"{case.ends_in}|sent before"))
    assert site.effects() == once

    other.bring_to_front()
    click(other, button)
    if case.second_tab:
        expect(other.get_by_role("alert").first).to_contain_text(case.second_tab)
        assert site.effects() == once
    else:
        expect(other.locator("main")).to_contain_text(case.ends_in)
    page.bring_to_front()


def test_a_reply_that_is_lost_once_is_fetched_without_a_second_change(site, tabs, tmp_path):
    page = tabs[0]
    site.admin.put("/recipients/leaky")
    token = site.admin.post("/recipients/leaky/rotate")["profile"]["bearerToken"]
    page.goto(f"{site.portal}sign-in")
    page.get_by_label("Or paste its token").fill(token)
    click(page, "Sign in")
    click(page, "Your secret")
    page.get_by_label("The old secret goes on for").select_option("0")  # That ends the session.
    with proxy(page, passes_on=True, answers=True, times=1):
        downloaded(page, "Rotate and download the new profile", tmp_path / "new.share")
    renewed = json.loads((tmp_path / "new.share").read_text())["bearerToken"]
    assert [site.server.with_token(t).get("/shares").status for t in (token, renewed)] == [401, 200]

    begin_session(page, site, is_of_the_portal=False)
    page.goto(f"{site.console}invite?name=leaky")
    with proxy(page, passes_on=True, answers=False, times=1):
        click(page, "Make the link")
    link = page.locator("main code").first.inner_text()
    page.reload()
    click(page, "Make the link")
    expect(page.locator("main code").first).to_have_text(link)
    assert len(site.admin.items("/recipients/leaky/invitations")) == 1
    assert requests.post(link).ok


@pytest.mark.parametrize("is_of_the_portal", [False, True], ids=["console", "portal"])
def test_signing_in_and_out(site, tabs, is_of_the_portal):
    page, other = tabs
    root, token = (site.portal, site.token) if is_of_the_portal else (site.console, ADMIN)
    wanted = root + ("?search=a%26b" if is_of_the_portal else "tables?search=a%26b")
    for tab in tabs:
        page.context.clear_cookies()
        tab.goto(wanted)
        tab.locator("[name=token]").fill(token)
    for passes_on in (False, True):
        with proxy(page, passes_on=passes_on, answers=not passes_on):
            fails(page, "Sign in", "Try again")
    with site.failing_stores():
        assert double_click(page, "Sign in") == 1
    click(other, "Sign in")
    assert page.url == other.url == wanted
    page.go_back()
    expect(control(page, "Sign out")).to_be_visible()

    with proxy(page, passes_on=False, answers=True):
        fails(page, "Sign out", "Try again")
    with site.failing_stores():
        assert double_click(page, "Sign out") == 1
    click(other, "Sign out")
    for tab in tabs:
        expect(control(tab, "Sign in")).to_be_visible()
    page.go_back()
    expect(control(page, "Sign in")).to_be_visible()


@pytest.mark.parametrize("form", ["table", "download-options"])
def test_a_download_says_at_its_form_why_it_is_refused(site, tabs, form, tmp_path):
    page, other = tabs
    begin_session(page, site, is_of_the_portal=True)
    for tab in tabs:
        tab.goto(url := f"{site.portal}{form}?name={ORDERS}")
        tab.get_by_label("Format").select_option("csv")
        tab.get_by_label("Rows at most").fill("-1")
    fails(page, "Download", "“Rows at most” must")
    for tab in tabs:
        tab.get_by_label("Rows at most").fill("1")
    for passes_on in (False, True):
        with proxy(page, passes_on=passes_on, answers=not passes_on):
            fails(page, "Download", "Try again")
    with site.failing_stores():
        fails(page, "Download", "Nothing was")
    page.context.clear_cookies()
    fails(page, "Download", "Your session has ended")
    with page.expect_popup() as opened:
        click(page, "Sign in again")
    opened.value.locator("[name=token]").fill(site.token)
    click(opened.value, "Sign in")
    assert opened.value.url == f"{site.portal}table?name={ORDERS}"
    opened.value.close()
    with page.expect_download() as download:
        assert double_click(page, "Download") == 1
    assert len(download.value.path().read_text().splitlines()) == 2 and page.url == url
    click(other, "Tables")
    other.go_back()
    downloaded(other, "Download", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == download.value.path().read_bytes()


def test_ticks_go_along_to_other_pages_and_folders(site, tabs):
    page = tabs[0]
    for name in (*(f"many/t{n:02}" for n in range(27)), "more/last"):
        (site.lake / name / "_delta_log").mkdir(parents=True)
        (site.lake / name / "_delta_log/00000000000000000000.json").write_text("")
    begin_session(page, site, is_of_the_portal=False)
    page.goto(f"{site.console}add-tables?share=spare&location={site.lake}/many")
    page.get_by_label("Schema").fill("ticked")
    for table, links in (("t00", ["Next page"]), ("t26", [str(site.lake), "more/"]), ("last", [])):
        page.get_by_label(table).check()
        for name in links:
            click(page, name)
    click(page, "Add ticked tables")
    expect(page.get_by_role("status")).to_contain_text("Added")
    added = site.admin.get("/shares/spare/schemas/ticked")["tables"]
    assert [each["name"] for each in added] == ["last", "t00", "t26"]
