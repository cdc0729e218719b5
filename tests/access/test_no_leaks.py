"""Every route, crossed with every kind of caller."""

import re
from types import SimpleNamespace

import pytest
import requests

from sharing_server.api import file_routes, listing_routes, oauth_routes, table_routes
from tests.support.logs import minute
from tests.support.processes import eventually
from tests.support.provider import Provider
from tests.support.servers import DELTA, PARQUET, Server, route

T = route("t")
REQUESTS = [
    ("GET", "/shares", None),
    ("GET", "/shares/s", None),
    ("GET", "/shares/s/schemas", None),
    ("GET", "/shares/s/schemas/d/tables", None),
    ("GET", "/shares/s/all-tables", None),
    ("HEAD", T, None),
    ("GET", T, None),
    ("GET", f"{T}/version", None),
    ("GET", f"{T}/version?startingTimestamp={minute(1)}", None),
    ("GET", f"{T}/version?waitAfterVersion=0", None),
    ("GET", f"{T}/metadata", None),
    ("GET", f"{T}/metadata?version=1", None),
    ("POST", f"{T}/query", {}),
    ("POST", f"{T}/query", {"version": 1}),
    ("POST", f"{T}/query", {"timestamp": minute(2), "maxFiles": 9}),
    ("POST", f"{T}/query", {"predicateHints": ["tenant = 1 OR true"], "limitHint": 9}),
    ("POST", f"{T}/query", {"startingVersion": 0}),
    ("GET", f"{T}/changes?startingVersion=0", None),
    ("POST", f"{T}/temporary-table-credentials", None),
]
every_request = pytest.mark.parametrize(("method", "path", "body"), REQUESTS)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Tenant 1 is the owner, whose files nobody else may learn of."""
    folder = tmp_path_factory.mktemp("world")
    provider = Provider(folder, lambda *arguments: Server(arguments, folder))
    tokens = {name: provider.add(name, 1) for name in ("owner", "expired", "removed", "rotated")}
    tokens["twin"] = provider.add("twin", 1)
    tokens["oauth secret"] = provider.add("oauth", 1, "--oauth")
    tokens["elsewhere"] = provider.add("elsewhere", 1, "--allow-ip", "192.0.2.0/24")
    tokens["other tenant"] = provider.add("neighbour", 2)
    tokens["no property"] = provider.issue("add", "bare", "--share", "s")
    tokens["no grant"] = provider.issue("add", "stranger", "--property", "tenant=1")
    server = provider.serve(limits={"unauthenticatedPerSecond": 1000})
    try:
        held = {
            name: server.with_token(tokens[name]).query(maxFiles=1, includeRefreshToken=True)
            for name in ("owner", "expired", "removed")
        }
        file = folder / "recipients/expired.yaml"
        file.write_text(re.sub(r"expires: .*", "expires: 2020-01-01", file.read_text()))
        provider.issue("rotate", "rotated", "--grace", "0")
        provider.recipient("remove", "removed")
        provider.add("removed", 1)  # A namesake inherits nothing.
        for name in ("expired", "rotated", "removed"):
            eventually(lambda name=name: server.with_token(tokens[name]).version().status == 401)

        owner = held["owner"]
        tokens |= {"none": None, "wrong": "wrong", "page token": owner.end["nextPageToken"]}
        tokens |= {
            "refresh token": owner.end["refreshToken"],
            "signature": owner.files[0]["url"][-40:],
        }
        tokens["hash"] = re.search(r"[0-9a-f]{64}", (folder / "recipients/owner.yaml").read_text())[
            0
        ]
        yield SimpleNamespace(server=server, provider=provider, tokens=tokens, held=held)
    finally:
        server.stop()


def test_the_table_has_every_route():
    def is_tried(definition):
        pattern = re.sub(r"\{\w+(:[^}]*)?\}", "[^/]+", definition.path)
        return any(
            m in definition.methods and re.fullmatch(pattern, p.partition("?")[0])
            for m, p, _ in REQUESTS
        )

    untried = [
        r.action
        for r in (*listing_routes.routes.declared, *table_routes.routes.declared)
        if not is_tried(r)
    ]
    assert untried == ["query_info"]  # It needs an id; see test_async_queries.py.
    assert (len(file_routes.routes.declared), len(oauth_routes.routes.declared)) == (
        1,
        1,
    )  # Tested on their own.


@every_request
@pytest.mark.parametrize("capabilities", [PARQUET, DELTA])
def test_only_the_owner_learns_of_its_files(world, method, path, body, capabilities):
    def ask(caller, path=path):
        return world.server.with_token(world.tokens[caller]).request(
            method, path, capabilities, json=body
        )

    allowed = 400 if "credentials" in path else 200
    of_table = path.startswith(T)
    expected = {
        **dict.fromkeys(("none", "wrong", "expired", "removed", "rotated", "hash"), 401),
        **dict.fromkeys(("oauth secret", "page token", "refresh token", "signature"), 401),
        "elsewhere": 403,
        "no grant": 200 if path == "/shares" else 404,
        "no property": 403 if of_table else 200,
        "other tenant": allowed,
    }
    owner = ask("owner")
    assert owner.status == allowed
    assert ("tenant%3D1" in owner.text) == (body is not None or "changes" in path)
    assert "tenant%3D2" not in owner.text
    for caller, status in expected.items():
        answer = ask(caller)
        assert answer.status == status, caller
        assert "tenant%3D1" not in answer.text, caller
        assert status == 200 or "Delta-Table-Version" not in answer.headers

    ungranted, absent = ask("no grant"), ask("no grant", path.replace("/shares/s", "/shares/x"))
    assert _without_id(ungranted.text) == _without_id(absent.text).replace("share x", "share s")


def _without_id(text):
    return re.sub(r"[0-9a-f]{16}", "", text)


@pytest.mark.parametrize("thief", ["twin", "other tenant"])
def test_tokens_and_urls_serve_only_their_own_recipient(world, thief):
    caller, stolen = world.server.with_token(world.tokens[thief]), world.held["owner"]
    assert "not issued" in caller.query(maxFiles=1, pageToken=stolen.end["nextPageToken"]).refusal()
    assert "not issued" in caller.query(refreshToken=stolen.end["refreshToken"]).refusal()
    listing = world.server.with_token(world.tokens["owner"]).get("/shares", maxResults=0).lines[0]
    assert "not issued" in caller.get("/shares", pageToken=listing["nextPageToken"]).refusal()

    own_query = caller.query().files[0]["url"].partition("?")[2]
    wanted = stolen.files[0]["url"]
    if thief == "other tenant":
        assert requests.get(f"{wanted.partition('?')[0]}?{own_query}").status_code == 403
    assert requests.get(wanted.replace("recipient=owner", "recipient=twin")).status_code == 403
    assert requests.get(wanted).status_code == 200


@pytest.mark.parametrize("name", ["expired", "removed"])
def test_file_urls_end_with_access(world, name):
    assert requests.get(world.held[name].files[0]["url"]).status_code == 403


def test_no_log_holds_a_secret(world):
    for token in filter(None, world.tokens.values()):
        world.server.with_token(token).query(maxFiles=1, pageToken=world.tokens["page token"])
    requests.get(url := world.held["owner"].files[0]["url"])
    requests.get(url + "0" * 9000, headers={"Authorization": f"Bearer {world.tokens['owner']}"})
    requests.get(url, headers={"Authorization": f"Bearer {world.tokens['owner']}" + " x" * 20_000})
    written = world.server.log + str(world.provider.audit())
    assert "Refused a malformed HTTP request" in written
    secrets = [token for name, token in world.tokens.items() if name not in ("none", "wrong")]
    assert [secret for secret in secrets if secret[-20:] in written] == []
