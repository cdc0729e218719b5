"""Every form of the console and the portal, and a server on which each can be sent."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import pyarrow as pa
from deltalake import write_deltalake

from tests.support.administered import table_path
from tests.support.processes import eventually
from tests.support.push import ORDERS, serve_orders


@dataclass(frozen=True)
class FormCase:
    """`route` is where it is posted, and `page` where it is found. `typed` is by fields' names.

    `second_tab` is what the same form says in another tab after the first was sent, or None if that
    is a request of its own. `ends_in` is words of the next page, or "file".
    """

    route: str
    page: str
    button: str
    ends_in: str
    second_tab: str | None
    typed: dict = field(default_factory=dict)
    first_click: str | None = None

    @property
    def is_of_the_portal(self):
        return self.route.startswith(("/portal", "/invitation"))


def _removal(route, query, button, ends_in, second_tab):
    return FormCase(route, f"{route[1:]}?{query}", button, ends_in, second_tab)


_RIVAL, _NOTE = "Somebody else has changed", {"comment": "two\nlines, <b>ü"}
CHANGES = [
    FormCase(
        "/edit-share", "edit-share", "Create share", "Saved", "exists", {"name": "new"} | _NOTE
    ),
    FormCase(
        "/edit-schema", "edit-schema?share=spare", "Create schema", "Saved", "exists", {"name": "n"}
    ),
    FormCase(
        "/add-tables",
        "add-tables?share=spare&location={lake}/loose",
        "Add ticked tables",
        "Added",
        "table loose in picked already",
        {"table-1": True, "schema": "picked"},
    ),
    FormCase("/edit-table", "edit-table?name=spare.d.edited", "Save", "Saved", _RIVAL, _NOTE),
    FormCase(
        "/edit-table",
        f"edit-table?name={ORDERS}",
        "Confirm and save",
        "Saved",
        _RIVAL,
        {"column-616d6f756e74": "hidden"},
        first_click="Save",
    ),
    FormCase(
        "/edit-view",
        "edit-view?share=spare",
        "Save",
        "Saved",
        "exists",
        {"name": "v", "tables": "o = {lake}/orders", "sql": "SELECT id FROM o"},
    ),
    FormCase("/edit-recipient", "edit-recipient?name=b", "Save", "Saved", _RIVAL, _NOTE),
    FormCase("/recipient", "recipient?name=b", "Grant", "Granted", None, {"shares": "empty"}),
    FormCase(
        "/invite", "invite?name=b", "Make the link", "Send this link", None, {"expires": "3d"}
    ),
    FormCase("/withdraw", "recipient-secrets?name=invited", "Withdraw", "Withdrawn", None),
    FormCase(
        "/rotate",
        "rotate?name=b",
        "Rotate and download the profile",
        "file",
        "have changed since",
        {"expires": "30d"},
    ),
    FormCase("/run-job", "jobs", "Run now", "will run it", None),
    FormCase("/recipient-push", "recipient-push?name=a", "Try it", "succeeded", None),
    _removal("/revoke", "name=revoked&id={secret}", "Revoke secret", "Revoked", "has no secret"),
    _removal("/ungrant", "name=revoked&share=sales", "Take the share away", "Removed", "sales"),
    _removal(
        "/remove-push", "name=revoked&kind=webhook&target=hook", "Remove webhook", "Removed", "hook"
    ),
    _removal("/remove-recipient", "name=doomed", "Remove recipient", "Removed", "no recipient"),
    _removal("/remove-table", "name=spare.d.doomed", "Stop sharing", "Removed", "has no table"),
    _removal("/delete-schema", "share=spare&name=doomed", "Delete schema", "Deleted", "no schema"),
    _removal("/delete-share", "name=doomed", "Delete share", "Deleted", "no share"),
    FormCase("/portal/deliveries", "deliveries", "Try it", "succeeded", None),
    FormCase(
        "/portal/secret",
        "secret",
        "Rotate and download the new profile",
        "file",
        "newer secret",
        {"grace": "1h"},
    ),
    FormCase("/invitation", "{invitation}", "Download guest.share", "file", "was used"),
]
WITHOUT_A_CHANGE = {
    "/sign-in",
    "/sign-out",
    "/portal/sign-in",
    "/portal/sign-out",
    "/portal/download",
}
"""The routes of forms that may simply be sent again. Each has a test of its own in Chromium."""


class FormServer:
    """A server with something for each of `CHANGES` to change."""

    def __init__(self, provider, receiver):
        self.server, _ = serve_orders(provider, selfRotation=True, jobs={"enabled": False})
        self.provider, self.receiver, self.lake = provider, receiver, provider.folder / "lake"
        admin = self.admin = self.server.admin
        for name in ("loose", "other"):
            write_deltalake(self.lake / name, pa.table({"id": [1]}))
        for name in ("spare", "empty", "doomed"):
            admin.put(f"/shares/{name}")
        admin.put("/shares/spare/schemas/doomed")
        for name in ("edited", "doomed"):
            admin.put(table_path(f"spare.d.{name}"), location=str(self.lake / "other"))
        for name in ("invited", "revoked", "doomed", "guest"):
            admin.put(f"/recipients/{name}", shares=["sales"], properties={"tenant": name})
        for name in ("a", "b", "revoked"):
            admin.put(f"/recipients/{name}/webhooks/hook", url=f"{receiver.url}/{name}")
        admin.post("/recipients/invited/invitations")
        admin.post("/recipients/revoked/rotate")
        self.token = admin.post("/recipients/a/rotate")["profile"]["bearerToken"]
        self.places = {
            "lake": self.lake,
            "secret": admin.get("/recipients/revoked")["secrets"][0]["id"],
            "invitation": admin.post("/recipients/guest/invitations")["url"],
        }
        self.console, self.portal = f"{admin.origin}/", f"{self.server.endpoint}/portal/"
        eventually(lambda: self.server.with_token(self.token).get("/shares").status == 200)

    def url_of(self, case):
        page = case.page.format(**self.places)
        root = self.portal if case.is_of_the_portal else self.console
        return page if case.route == "/invitation" else root + page

    def effects(self):
        """All that forms have brought about so far: entries in the trail, and calls taken."""
        (count,) = self._sql("SELECT count(*) FROM trail")
        return count, sum(status < 300 for _, status, *_ in self.receiver.calls)

    @contextmanager
    def failing_stores(self):
        """The tables' folder is gone, the database takes no change, and the receiver fails."""
        self._sql("CREATE TRIGGER x BEFORE INSERT ON trail BEGIN SELECT RAISE(FAIL, 'no'); END")
        self._sql(
            "CREATE TRIGGER y BEFORE INSERT ON form_receipts BEGIN SELECT RAISE(FAIL, 'no'); END"
        )
        self.receiver.statuses["/a"] = 500
        away = self.lake.rename(self.lake.with_name("away"))
        try:
            yield
        finally:
            away.rename(self.lake)
            self.receiver.statuses.clear()
            self._sql("DROP TRIGGER x")
            self._sql("DROP TRIGGER y")

    def _sql(self, statement):
        file = self.provider.folder / ".sharing-server/admin.sqlite"
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as connection:
            return connection.execute(statement).fetchone()
