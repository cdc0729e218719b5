"""docs/routes.md lists every route and error code, and no other."""

import re

from sharing_server import errors
from sharing_server.api.admin.app import all_operations
from sharing_server.api.app import create_app
from sharing_server.api.context import Service
from sharing_server.config.settings import Settings
from sharing_server.console.apps import add_portal
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from tests.support.manual import PROJECT

NAMES = {"share": "S", "schema": "D", "table": "T", "recipient": "R", "id": "ID", "query_id": "ID"}
NAMES["name"] = "NAME"


def section(title):
    return (
        (PROJECT / "docs/routes.md").read_text().partition(f"## {title}")[2].partition("\n## ")[0]
    )


def spelt(method, path):
    path = re.sub(r"\{(\w+)\}", lambda found: NAMES.get(found[1], ""), path)
    return f"{method} {path.replace('/shares/S/schemas/D/tables/T', 'TABLE')}"


def listed(title):
    return set(re.findall(r"`([A-Z]+ (?:/|TABLE)\S*)`", section(title)))


def test_the_admin_port():
    assert listed("On the admin port") == {
        spelt(each.method, each.path) for each in all_operations()
    }


def test_the_public_port(tmp_path):
    settings = Settings.from_values({"version": 1, "endpoint": "/e"}, tmp_path)
    app = add_portal(create_app(Service(ServerState.build(settings, {}, Keyring(["k"])), None)))
    routes = {
        spelt(route.method, path.removeprefix("/e"))
        for route in app.router.routes()
        if (path := route.resource.canonical).startswith("/e/")
        and route.method in ("GET", "POST")
        and not re.match(r"/e/(portal|iceberg/|files/)", path)
    }
    assert listed("On the public port") == routes | {"HEAD TABLE"}


def test_the_error_codes():
    kinds = [each for each in vars(errors).values() if hasattr(each, "code")]
    rows = re.findall(r"^\| ([\d, ]+) \| `(\w+)`", section("Error codes"), re.MULTILINE)
    documented = {(int(status), code) for statuses, code in rows for status in statuses.split(",")}
    assert documented - {(405, "MALFORMED_REQUEST")} == {(each.status, each.code) for each in kinds}
