"""A role is assumed only with its recipient's external id, and tokens come through the guard."""

import json
from ipaddress import ip_network
from urllib.parse import parse_qsl

import jwt
import pytest

from sharing_server.push.client import GuardedClient
from sharing_server.push.stores import azure
from tests.support.gcs import Google
from tests.support.push import FolderStore, reached, rows_for, serve_orders
from tests.support.rows import deltalake_rows
from tests.support.web import StandIn

pytestmark = pytest.mark.slow

ROLE = "arn:aws:iam::111122223333:role/"
_KEYS = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>of-the-role</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
<SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""
_DENIED = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"


class Sts(StandIn):
    """The role `careless` takes any external id, and any other just one."""

    external_id = policy = None

    def answer(self, request):
        asked = dict(parse_qsl(request.body.decode()))
        self.policy = asked["Policy"]
        is_let_in = asked["RoleArn"].endswith("careless") or asked["ExternalId"] == self.external_id
        return (200, _KEYS) if is_let_in else (403, _DENIED)


def test_a_role(administered, tmp_path, monkeypatch):
    with Sts() as sts, FolderStore(tmp_path / "store") as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", sts.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-servers-own")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-servers-secret")
        server, orders = serve_orders(administered)
        sts.external_id = server.admin.get("/recipients/a")["externalId"]

        def put(owner, role):
            body = store.destination(owner, options={"role_arn": ROLE + role})
            return server.admin.request("PUT", f"/recipients/{owner}/destinations/own", body)

        server.admin.patch("/recipients/b", externalId=sts.external_id)
        assert "cannot be assumed" in put("b", "of-a").text
        assert "with any external id" in put("b", "careless").text
        assert not store.requests and put("a", "of-a").status_code == 201
        reached(server, "a/destinations/own", 0)
        assert deltalake_rows(store.table("a")) == rows_for(orders, "tenant = 'a'")
        assert all("Credential=of-the-role/" in r.headers["Authorization"] for r in store.requests)
        assert "arn:aws:s3:::bucket/a/*" in sts.policy


def test_google_with_a_service_accounts_key(administered, tmp_path):
    with FolderStore(tmp_path / "store") as store, Google(tmp_path) as google:
        server, orders = serve_orders(administered)

        def put(key):
            options = {"service_account_key": json.dumps(key)}
            body = store.destination("", location="gs://bucket/g", options=options)
            return server.admin.request("PUT", "/recipients/a/destinations/own", body)

        from_a_file = {"type": "external_account", "credential_source": {"file": "config.yaml"}}
        assert "must be the JSON of a service account" in put(from_a_file).text
        elsewhere = store.url.replace("127.0.0.1", "127.0.0.2")
        assert "not at a public" in put(google.account | {"token_uri": elsewhere}).text
        assert put(google.account | {"token_uri": f"{store.url}/token"}).status_code == 201
        reached(server, "a/destinations/own", orders.delete(1))
        assert deltalake_rows(store.table("g")) == rows_for(orders, "tenant = 'a'")
        signed = dict(parse_qsl(store.requests[0].body.decode()))["assertion"]
        claims = jwt.decode(
            signed, google.key.public_key(), ["RS256"], audience=f"{store.url}/token"
        )
        assert claims["iss"] == google.account["client_email"]
        assert store.requests[-1].headers["Authorization"] == "Bearer google-token"


async def test_azure_with_a_service_principal(tmp_path, monkeypatch):
    class Entra(StandIn):
        def answer(self, request):
            asked = dict(parse_qsl(request.body.decode()))
            is_known = (request.route, asked["client_secret"]) == ("/t/oauth2/v2.0/token", "s")
            return (200, {"access_token": "entra"}) if is_known else (401, {})

    with Entra() as entra:
        monkeypatch.setattr(azure, "AUTHORITY", entra.url)
        options = {"tenant_id": "t", "client_id": "c", "client_secret": "s"}
        async with GuardedClient([ip_network("127.0.0.1/32")]) as client:
            api = azure.AzureApi("box@acme.dfs.core.windows.net", None, options, client)
            url, headers = await api.request("GET", "a b", {}, {}, "")
    assert url == "https://acme.blob.core.windows.net/box/a%20b"
    assert headers["Authorization"] == "Bearer entra"
