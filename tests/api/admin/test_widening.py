"""A restriction is lifted only by a request that names it."""

import pytest

from tests.support.administered import VIEWER, ids, table_path
from tests.support.logs import Log, field, metadata, protocol

BY_TENANT = {"rowFilter": "tenant = ${recipient.tenant}"}
SHARE, SCHEMA, ORDERS = "/shares/app", "/shares/app/schemas/app", "app.app.orders"


def lifted(reply):
    return [
        (each["subject"], each["key"]) for each in reply["consequences"] if each["kind"] == "lifted"
    ]


def lake_table(provider, name, **columns):
    log = Log(
        provider.folder / "lake" / name, protocol(), metadata(*(field(c, "long") for c in columns))
    )
    log.commit(log.data("a", **columns))
    return str(log)


@pytest.fixture
def app(administered):
    """A schema whose defaults filter by tenant. Gives the API, and the tenant 1."""
    server = administered.serve()
    server.admin.put(SHARE)
    server.admin.put(SCHEMA, tableDefaults=BY_TENANT)
    server.admin.put(table_path(ORDERS), location=str(administered.log))
    token = server.admin.onboard("acme", shares=["app"], properties={"tenant": "1"})
    return server.admin, server.with_token(token)


def test_a_put_that_leaves_a_restriction_out_stores_nothing(administered, app):
    admin, acme = app
    location = {"location": str(administered.log)}
    admin.patch("/recipients/acme", allowedIps=["127.0.0.0/8"], selfRotation=False)
    admin.patch(table_path(ORDERS), hideColumns=["tenant"], historyShared=True, startVersion=1)
    trail = admin.items("/trail")
    for path, body, words in (
        (SCHEMA, {}, "the row filter, tenant = ${recipient.tenant}, is removed. For acme."),
        (SCHEMA, {"tableDefaults": {}}, "the row filter"),
        (
            SHARE,
            {"schemas": [{"name": "app", "tables": [{"name": "orders"} | location]}]},
            "row filter",
        ),
        (table_path("app.ap.orders"), location, "every recipient gets the same rows"),
        (
            table_path(ORDERS),
            location | {"historyShared": True, "startVersion": 1},
            "tenant is no longer hidden",
        ),
        (
            table_path(ORDERS),
            location | {"historyShared": True, "hideColumns": "tenant"},
            "versions before 1",
        ),
        (
            "/recipients/acme",
            {"shares": ["app"], "properties": {"tenant": "1"}},
            "no longer limited",
        ),
    ):
        message = admin.refusal(409, "PUT", path, body)
        assert words in message and "widen=true" in message
        assert admin.call("PUT", path, body, dryRun="true")["needsWiden"] is True
    assert admin.items("/trail") == trail
    assert acme.rows(ORDERS) == [{"id": 11}, {"id": 12}]

    assert (ORDERS, "rowFilter") in lifted(admin.call("PUT", SCHEMA, {}, widen="true"))
    assert ids(acme, ORDERS) == [11, 12, 21, 22]
    assert (ORDERS, "rowFilter") in lifted(admin.items("/trail")[0])


def test_a_request_that_names_the_key_is_stored_and_lists_all_that_it_lifts(administered, app):
    admin, acme = app
    path, location = table_path(ORDERS), str(administered.log)
    assert lifted(admin.put(path, location=location, hideColumns=["tenant"])) == []
    reply = admin.put(path, location=location, hideColumns=[], historyShared=True)
    assert lifted(reply) == lifted(admin.items("/trail")[0])
    assert {(ORDERS, "hideColumns"), (ORDERS, "historyShared")} <= {*lifted(reply)}
    assert reply["consequences"][0]["recipients"] == ["acme"]

    narrower = {"rowFilter": "id > 11 AND ${recipient.tenant} = TENANT"}
    assert lifted(admin.patch(SCHEMA, tableDefaults=narrower)) == []
    assert ids(acme, ORDERS) == [12]
    assert (ORDERS, "rowFilter") in lifted(admin.patch(SCHEMA, tableDefaults={"rowFilter": None}))
    assert ids(acme, ORDERS) == [11, 12, 21, 22]


@pytest.mark.slow
def test_a_patch_changes_only_its_keys_and_a_dry_run_nothing(app):
    admin, acme = app
    admin.patch("/recipients/acme", allowedIps="127.0.0.1", properties={"plan": "gold"})
    patched = admin.patch("/recipients/acme", comment="Contract 4711", properties={"plan": None})
    assert (patched["allowedIps"], patched["properties"]) == (["127.0.0.1/32"], {"tenant": "1"})
    admin.refusal(404, "PATCH", "/recipients/nobody", {})
    admin.refusal(404, "PATCH", table_path("app.app.nothing"), {})
    admin.refusal(400, "PATCH", table_path(ORDERS), {"hideColums": None})
    admin.refusal(412, "PATCH", SCHEMA, {}, headers={"If-Match": '"stale"'})
    admin.with_token(VIEWER).refusal(403, "PATCH", SCHEMA, {}, dryRun="true")

    trail = admin.items("/trail")
    for method, path, body in (
        ("DELETE", SHARE, None),
        ("DELETE", SCHEMA, None),
        ("DELETE", table_path(ORDERS), None),
        ("DELETE", "/recipients/acme", None),
        ("DELETE", "/recipients/acme/shares/app", None),
        ("PATCH", table_path(ORDERS), {"rowFilter": "id > 11"}),
        ("POST", "/recipients/acme/rotate", {"grace": 0}),
    ):
        reply = admin.call(method, path, body, dryRun="true")
        assert {each["kind"] for each in reply["consequences"]} == {"ended"}, path
        assert "profile" not in reply
    assert "url" not in admin.call("POST", "/recipients/acme/invitations", {}, dryRun="true")
    admin.refusal(400, "DELETE", SHARE, dryrun="true")
    assert (admin.items("/trail"), admin.items("/recipients/acme/invitations")) == (trail, [])
    assert ids(acme, ORDERS) == [11, 12]


def test_an_unknown_key_is_a_400_on_every_route(app):
    admin, _ = app
    secret = admin.get("/recipients/acme")["secrets"][0]["id"]
    names = {"share": "app", "schema": "app", "table": "orders", "recipient": "acme", "id": secret}
    trail, tried = admin.items("/trail"), 0
    for route, methods in admin.get("/openapi.json")["paths"].items():
        path = route.removeprefix("/api/v1").format_map(
            names | {"secret": secret, "invitation": "x", "name": "x"}
        )
        for method in methods.keys() & {"put", "patch", "post", "delete"}:
            assert "expirse" in admin.refusal(400, method.upper(), path, {"expirse": "1s"}), path
            tried += 1
    assert tried > 15 and admin.items("/trail") == trail


def test_what_cannot_work_is_warned_of_in_the_reply_and_by_check(administered, app):
    admin, _ = app

    def warned(reply, words):
        return words in " ".join(reply["warnings"]) and words in str(admin.post("/check"))

    assert admin.patch(table_path(ORDERS), comment="fine")["warnings"] == []
    admin.patch(SHARE, tableDefaults=BY_TENANT)
    assert warned(reply := admin.patch(table_path(ORDERS), hideColumns=["snn"]), "snn")
    assert "exempt" not in reply["warnings"][0]
    twin = admin.put(table_path("app.app.twin"), location=str(administered.log))
    assert "has the location of orders" in twin["warnings"][0]
    admin.patch(table_path(ORDERS), hideColumns=None)
    for properties in ({}, {"tenant": ""}, {"tenant": []}, {"tennant": "1"}, {"tenant": "one"}):
        assert warned(
            admin.put("/recipients/new", shares=["app"], properties=properties), "new cannot read"
        )
        assert "new cannot read" in administered.run("check").output


@pytest.mark.slow
def test_a_shares_defaults_bind_all_that_it_will_hold_but_what_it_exempts(administered, app):
    admin, acme = app
    rates = lake_table(administered, "rates", id=[1, 2])
    lake_table(administered, "gold/found", id=[1, 2], tenant=[1, 2])
    admin.patch(SHARE, tableDefaults=BY_TENANT)
    assert lifted(admin.put(SCHEMA)) == []
    admin.put(table_path("app.typo.t"), location=str(administered.log), rowFilter="id > 11")
    admin.put(f"{SHARE}/schemas/gold", discover=str(administered.folder / "lake/gold"))
    found = [ids(acme, name) for name in (ORDERS, "app.typo.t", "app.gold.found")]
    assert found == [[11, 12], [12], [1]]

    assert "under exempt" in admin.put(table_path("app.ref.rates"), location=rates)["warnings"][0]
    assert acme.query("app.ref.rates").status == 403
    assert lifted(admin.patch(SHARE, exempt=["ref.rates"])) == [("app.ref.rates", "rowFilter")]
    assert ids(acme, "app.ref.rates") == [1, 2]
    assert "row filter" in admin.refusal(409, "PUT", SHARE, {"exempt": ["ref.rates"]})

    admin.delete(table_path("app.ref.rates"))
    admin.put(table_path("app.ref.rates"), location=str(administered.log))
    assert ids(acme, "app.ref.rates") == [11, 12]


@pytest.mark.slow
def test_a_table_that_is_unlisted_or_excluded_is_not_discovered(administered):
    server = administered.serve()
    admin, lake = server.admin, str(administered.folder / "lake")
    places = {name: lake_table(administered, name, id=[1], ssn=[2]) for name in ("a", "b", "tmp_1")}
    admin.put(SHARE)
    admin.put(SCHEMA, discover=lake, exclude=["TMP_*"])
    admin.put(table_path("app.app.a"), location=places["a"], hideColumns=["ssn"])
    token = admin.onboard("acme", shares=["app"])

    def tables(server):
        items = server.with_token(token).get("/shares/app/all-tables").lines[0]["items"]
        return [item["name"] for item in items]

    assert tables(server) == ["a", "b"]
    assert "tmp_* excluded" in admin.refusal(409, "PUT", SCHEMA, {"discover": lake})
    admin.delete(table_path("app.app.a"))
    assert tables(server) == tables(administered.serve()) == ["b"]
    assert server.with_token(token).query("app.app.a").status == 404
    assert "List it again" in administered.run("check").output

    assert "ssn" not in str(admin.put(table_path("app.app.a"), location=places["a"])["warnings"])
    admin.patch(SCHEMA, exclude=["b"])
    assert tables(server) == ["a", "tmp_1"]
