"""Visits pages and submits their forms as a browser without scripts would."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

import requests


class Page(HTMLParser):
    def __init__(self, visitor, reply):
        super().__init__()
        self.visitor, self.reply, self.status, self.url = (
            visitor,
            reply,
            reply.status_code,
            reply.url,
        )
        self.tags, self.forms, self.text, self._open = [], [], "", None
        self.feed(reply.text)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.text += " " * (tag == "td")
        self.tags.append((tag, given := dict(attributes)))
        if tag == "form":
            self.forms.append((given, {}))
        elif tag in ("textarea", "select"):
            self._open = tag, given["name"]
            self.fields[given["name"]] = None
        elif tag == "option" and self._open:
            if "selected" in given or self.fields[self._open[1]] is None:
                self.fields[self._open[1]] = given["value"]
        elif tag == "input" and (given["type"] != "checkbox" or "checked" in given):
            self.fields[given["name"]] = given.get("value", "on" * (given["type"] == "checkbox"))

    def handle_data(self, data):
        self.text += data
        if self._open and self._open[0] == "textarea":
            self.fields[self._open[1]] = re.sub("\r?\n", "\r\n", data.removeprefix("\n"))

    def handle_endtag(self, tag):
        self._open = None if self._open and tag == self._open[0] else self._open

    @property
    def fields(self):
        """Of the last form."""
        return self.forms[-1][1]

    @property
    def links(self):
        return [urljoin(self.url, given["href"]) for tag, given in self.tags if tag == "a"]

    @property
    def marked(self):
        return [given["name"] for _, given in self.tags if "aria-invalid" in given]

    def submit(self, fields=None, /, **more):
        url = urljoin(self.url, self.forms[-1][0].get("action", ""))
        data = self.fields | (fields or {}) | more
        return Page(
            self.visitor, self.visitor.session.post(url, data, headers={"Accept": "text/html"})
        )

    def confirm(self):
        (digest,) = (given["value"] for _, given in self.tags if given.get("name") == "confirmed")
        return self.submit(confirmed=digest)


class Visitor:
    def __init__(self, root, token=None):
        self.root, self.session = root, requests.Session()
        if token:
            assert "Sign out" in self.open("").submit(token=token).text

    def open(self, page, /, **query):
        return Page(self, self.session.get(urljoin(self.root, page), params=query))

    def crawl(self):
        """Every page that links lead to."""
        found, waiting = {}, [self.root]
        for url in waiting:
            url = url.partition("#")[0]
            if url.startswith(self.root) and url not in found and "format=csv" not in url:
                found[url] = self.open(url)
                waiting += found[url].links
        return found


def column_field(name):
    """Of the policy editor."""
    return f"column-{name.encode().hex()}"


def console_of(server, token=None):
    return Visitor(f"{server.admin.origin}/", token or server.admin.token)


def portal_of(caller):
    return Visitor(f"{caller.endpoint}/portal/", caller.token)
