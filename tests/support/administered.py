"""A provider that runs its server through the admin API."""

import re
from urllib.parse import quote

import requests

from tests.support.processes import eventually, run
from tests.support.provider import BY_TENANT, Provider

ADMIN, VIEWER = "the admin's token, long enough".replace(" ", "-"), "a-viewers-token-long-enough"


class AdminApi:
    def __init__(self, server, token=ADMIN):
        self.origin = re.search(r"admin API are at (\S+)", server.log)[1]
        self.url, self.token, self._server = f"{self.origin}/api/v1", token, server

    def with_token(self, token):
        return AdminApi(self._server, token)

    def request(self, method, path, body=None, headers=None, **query):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        url = self.url + path
        return requests.request(method, url, json=body, params=query, headers=headers, timeout=60)

    def call(self, method, path, body=None, **query):
        reply = self.request(method, path, body, **query)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def put(self, path, /, **body):
        return self.call("PUT", path, body)

    def patch(self, path, /, **body):
        return self.call("PATCH", path, body)

    def post(self, path, /, **body):
        return self.call("POST", path, body)

    def delete(self, path):
        return self.call("DELETE", path)

    def refusal(self, status, method, path, body=None, **more):
        reply = self.request(method, path, body, **more)
        assert reply.status_code == status, reply.text
        return reply.json()["message"]

    def items(self, path, **query):
        page = self.get(path, **query)
        token = page["nextPageToken"]
        return page["items"] + (self.items(path, **query | {"pageToken": token}) if token else [])

    def onboard(self, name, **keys):
        """Makes a recipient, and gives its token."""
        self.put(f"/recipients/{name}", **keys)
        return self.post(f"/recipients/{name}/rotate")["profile"]["bearerToken"]


def table_path(name):
    return "/shares/{}/schemas/{}/tables/{}".format(
        *(quote(p, safe="") for p in name.rsplit(".", 2))
    )


class AdministeredProvider(Provider):
    """Beside the config's shares, `sales.eu.orders` is for the database to have."""

    def __init__(self, folder, start, database=None):
        super().__init__(folder, start)
        tokens = [
            {"name": "ops", "token": ADMIN, "role": "admin"},
            {"name": "auditor", "token": VIEWER, "role": "viewer"},
        ]
        admin = {"port": 0, "tokens": tokens, "allowedLocations": [str(folder / "t"), "lake"]}
        (folder / "lake").mkdir()
        self.save(admin=admin, **({"database": database} if database else {}))

    def serve(self, *flags, **settings):
        server = super().serve(*flags, **settings)
        server.admin = AdminApi(server)
        return server

    def serve_sales(self, *flags, **settings):
        """Gives the server, and the tenant 1, acme, as a caller."""
        server = self.serve(*flags, **settings)
        server.admin.put("/shares/sales")
        keys = {"location": str(self.folder / "t"), "partitionFilter": BY_TENANT}
        server.admin.put(table_path("sales.eu.orders"), **keys, historyShared=True)
        acme = server.with_token(
            server.admin.onboard("acme", shares=["sales"], properties={"tenant": "1"})
        )
        eventually(lambda: acme.get("/shares/sales").status == 200)
        return server, acme

    def run(self, *arguments, **options):
        return run(*arguments, folder=self.folder, **options)


def ids(caller, table="sales.eu.orders"):
    return sorted(row["id"] for row in caller.rows(table))
