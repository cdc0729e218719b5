"""Debian's Chromium, kept off the network."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def browser_context():
    """Fails at its end if a page had a script error, or broke its Content-Security-Policy."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
        context.on("weberror", lambda each: faults.append(each.error))
        context.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        yield context
        browser.close()
    assert faults == []


def control(page, name):
    """The first link or button that has a text, with or without the part for screen readers."""
    exact = re.compile(rf"^\s*{re.escape(name).replace('/', '[/]')}\s*$")
    controls = page.locator("a:visible, button:visible")
    return (
        controls.filter(has_text=exact)
        .or_(controls.filter(has=page.locator(".hidden"), has_text=name))
        .first
    )


def click(page, name):
    """Clicks a link or a button, and waits until its form has been answered."""
    control(page, name).click()
    page.locator("form[aria-busy]").wait_for(state="detached")
    page.wait_for_load_state()


def downloaded(page, button, path):
    with page.expect_download() as download:
        control(page, button).click()
    download.value.save_as(path)
    return download.value.suggested_filename
