"""A recipient's `expires`, `contact` and `limits`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import requests
import yaml

from sharing_server.config.recipients import utc_text
from tests.support.administered import ids
from tests.support.gateway import Bucket, access_of
from tests.support.identity_provider import IdentityProvider
from tests.support.pages import Visitor, console_of, portal_of
from tests.support.push import FolderStore, Receiver, reached, serve_orders, status
from tests.support.servers import route

pytestmark = pytest.mark.slow

ORDERS, ACME = "sales.eu.orders", "/recipients/acme"


def from_now(**length):
    return utc_text(datetime.now(UTC) + timedelta(**length))


def milliseconds(moment):
    return datetime.fromisoformat(moment).timestamp() * 1000


def test_when_its_time_has_come_nothing_works_until_it_is_extended(administered):
    server, acme = administered.serve_sales(selfRotation=True)
    admin, bearer = server.admin, {"Authorization": f"Bearer {acme.token}"}
    link, other = (admin.post(f"{ACME}/invitations", type=t)["url"] for t in ("bearer", "oauth"))
    client = requests.post(other).json()
    secret = {"client_id": "acme", "client_secret": client["clientSecret"]}
    form = secret | {"grant_type": "client_credentials"}
    by_oauth = server.with_token(
        requests.post(client["tokenEndpoint"], form).json()["access_token"]
    )
    bucket, portal, url = Bucket(acme), portal_of(acme), acme.query(ORDERS).files[0]["url"]
    key = bucket.listed("sales/eu/orders/data/")[0]
    signed = bucket.client.generate_presigned_url(
        "get_object", bucket.at(f"s3://b/{bucket.root}/{key}")
    )
    catalog = f"{acme.endpoint}/iceberg/v1/shares/sales/namespaces/eu/tables/orders"
    ways = {
        "listing": lambda: requests.get(f"{acme.endpoint}/shares", headers=bearer),
        "query": lambda: requests.post(f"{acme.endpoint}{route(ORDERS)}/query", headers=bearer),
        "download": lambda: requests.get(f"{acme.endpoint}{route(ORDERS)}/export", headers=bearer),
        "catalog": lambda: requests.get(catalog, headers=bearer),
        "new keys": lambda: requests.get(f"{acme.endpoint}/s3-access", headers=bearer),
        "old keys": lambda: requests.get(signed),
        "served URL": lambda: requests.get(url),
        "session": lambda: portal.open("rows", name=ORDERS).reply,
        "invitation": lambda: requests.get(link),
        "new token": lambda: requests.post(client["tokenEndpoint"], form),
    }

    end = from_now(seconds=5)
    [effect] = admin.patch(ACME, expires=end)["consequences"]
    assert (effect["kind"], effect["key"]) == ("ended", "expires")
    assert acme.query(ORDERS).files[0]["expirationTimestamp"] <= milliseconds(end)
    assert access_of(acme)["expirationTime"] == end
    waits = [
        {"waitAfterVersion": 2, "timeoutSeconds": 50, "ownChangesOnly": own}
        for own in ["true", "false"]
    ]
    with ThreadPoolExecutor() as pool:
        polls = [*pool.map(lambda wait: acme.version(ORDERS, **wait), waits, timeout=40)]
    words = f"The contract of acme ended at {end}"
    assert time.time() * 1000 >= milliseconds(end)
    assert all(words in poll.refusal(403) for poll in (*polls, by_oauth.get("/shares")))
    for name, way in ways.items():
        assert (name, way().status_code) == (name, 403) and words in way().text
    assert words in Visitor(portal.root).open("").submit(token=acme.token).text
    assert requests.post(link).status_code == 403
    assert "ended" in admin.refusal(409, "POST", f"{ACME}/invitations", {})
    assert (
        admin.get(ACME)["hasEnded"]
        and "contract ended" in console_of(server).open("recipients").text
    )

    admin.patch(ACME, expires=from_now(days=1))
    assert {name: way().status_code for name, way in ways.items()} == dict.fromkeys(ways, 200)
    assert ids(acme) == ids(by_oauth) == [11, 12]


def test_push_pauses_and_federation_ends(administered):
    with (
        FolderStore(administered.folder / "store") as store,
        Receiver() as receiver,
        IdentityProvider() as idp,
    ):
        server, orders = serve_orders(administered, oidc=[idp.settings()])
        server.admin.put("/recipients/a/destinations/d", **store.destination("x"))
        server.admin.put("/recipients/a/webhooks/w", url=f"{receiver.url}/w")
        server.admin.put("/recipients/b/webhooks/w", url=f"{receiver.url}/other")
        for path in ("a/destinations/d", "a/webhooks/w", "b/webhooks/w"):
            reached(server, path, 0)

        ended = server.admin.patch("/recipients/a", expires="2020-01-01")
        assert ended["warnings"] == [
            "a gets nothing, as its contract ended at 2020-01-01T00:00:00Z."
        ]
        for id in (4, 5):  # By the first, the jobs have learnt of the end.
            before = len(receiver.tries("/w")), len(store.written("/x/"))
            reached(server, "b/webhooks/w", orders.append((id, "b")))
        reached(server, "b/webhooks/w", version := orders.append((6, "a"), (7, "b")))
        assert (len(receiver.tries("/w")), len(store.written("/x/"))) == before
        assert status(server, "a/destinations/d")["state"] == "paused"
        server.admin.patch("/recipients/a", expires=None)
        for path in ("a/destinations/d", "a/webhooks/w"):
            reached(server, path, version)

        federated = server.with_token(idp.token())
        url = federated.query().files[0]["url"]
        administered.save(oidc=[idp.settings(expires="2020-01-01")])
        server.settled()
        assert "ended at 2020-01-01" in federated.query().refusal(403)
        assert requests.get(url).status_code == 403
        administered.save(oidc=[idp.settings()])
        assert "lifted: everybody from idp: its contract ended at 2020" in server.settled().log


def test_an_end_is_put_off_only_by_a_change_that_names_it(administered):
    server, _ = administered.serve_sales()
    admin, keys = server.admin, {"shares": ["sales"], "properties": {"tenant": "1"}}
    admin.patch(ACME, expires="2090-01-01", contact="Kim <kim@acme.example>")

    def kinds(reply):
        return [each["kind"] for each in reply["consequences"]]

    assert "now runs without end" in admin.refusal(409, "PUT", ACME, keys)
    for wrong in (None, "soon", 20900101, "9999-12-31T23:00:00-05:00", "", []):
        assert "expires" in admin.refusal(400, "PUT", ACME, keys | {"expires": wrong})
    assert kinds(admin.put(ACME, **admin.get(ACME))) == []
    assert kinds(admin.patch(ACME, expires="2091-01-01T01:00+01:00")) == ["lifted"]
    assert admin.get(ACME)["expires"] == "2091-01-01T00:00:00Z"

    assert administered.run("export", "older").status == 0
    assert administered.run("database", "backup", "older.sqlite").status == 0
    soon = from_now(days=3)
    assert kinds(admin.patch(ACME, expires=soon)) == ["ended"]
    for command in (("import", "older"), ("database", "restore", "older.sqlite")):
        refused = administered.run(*command)
        assert refused.status and "now runs until 2091" in refused.log

    console = console_of(server)
    admin.put("/recipients/later", expires=from_now(days=60))
    assert "acme Ends in 3 days" in (text := console.open("").text) and "kim@acme.example" in text
    for name, days in (("ended", -1), ("forgotten", -8)):
        admin.put(f"/recipients/{name}", expires=from_now(days=days))
    assert [each["recipient"] for each in admin.items("/ending-contracts")] == ["acme", "ended"]
    assert len(admin.items("/ending-contracts", within="90d", maxResults=1)) == 3
    assert "later" in console.open("contracts", within="90d").text
    form = console.open("edit-recipient", name="acme")
    assert form.submit(expires="next year").marked == ["expires"]
    assert form.submit(limits="speed = 3").marked == ["limits"]
    question = form.submit(expires="", limits="exports = 2")
    assert "now runs without end" in question.text and admin.get(ACME)["expires"] == soon
    assert "exports 2" in question.confirm().text and "expires" not in admin.get(ACME)


def test_files_and_commands_have_the_keys_and_limits_are_its_own(administered):
    flags = ("--contract-ends", "2090-01-01", "--contact", "kim", "--limit", "requestsPerSecond=1")
    slow, usual = administered.add("slow", 1, *flags), administered.add("usual", 2)
    file = administered.folder / "recipients/slow.yaml"
    assert yaml.safe_load(file.read_text())["limits"] == {"requestsPerSecond": 1}
    assert "contract ends 2090-01-01T00:00:00Z" in administered.recipient("list").output
    server = administered.serve()

    def statuses(token):
        return {server.with_token(token).get("/shares").status for _ in range(12)}

    assert (statuses(slow), statuses(usual)) == ({200, 429}, {200})
    changed = administered.recipient("set", "slow", "--limit", "requestsPerSecond=", "--json")
    assert json.loads(changed.output)["contact"] == "kim"
    server.settled()
    assert statuses(slow) == {200}
    assert "contract ENDED" in administered.recipient("set", "slow", "--expires", "now").output
    server.settled()
    assert statuses(slow) == {403}
    assert "The contract of slow ended" in administered.run("explain", "s.d.t", "--as", "slow").log
    for wrong in (("--limit", "idleSeconds=1"), ("--limit", "queries=0"), ("--expires", "x"), ()):
        assert administered.recipient("set", "slow", *wrong).status

    server.admin.put("/recipients/stored", expires="2090-01-01")
    remote = {"SHARING_SERVER_ADMIN_TOKEN": server.admin.token}
    arguments = ("set", "stored", "--contract-ends", "never", "--server", server.admin.origin)
    assert (command := administered.recipient(*arguments, env=remote)).status == 0, command.log
    assert "expires" not in server.admin.get("/recipients/stored")
