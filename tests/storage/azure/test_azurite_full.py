"""Tables in Azurite."""

import time
from uuid import uuid4

import jwt
import pytest
import requests
from azure.storage.blob import generate_container_sas

from sharing_server.api.tls import _self_signed
from tests.support.azurite import ACCOUNT, ACCOUNT_KEY, CONTAINER, Azurite
from tests.support.logs import ODD_NAMES, Log
from tests.support.rows import column
from tests.support.servers import route
from tests.support.unity import CatalogStandIn
from tests.support.web import StandIn


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t")
    log.commit(*(log.data(name, id=[id]) for id, name in enumerate(ODD_NAMES)))
    return log


IDS = list(range(len(ODD_NAMES)))


@pytest.mark.parametrize("proxy", [False, True])
def test_each_spelling_of_a_container_with_odd_paths(serve, azurite, log, proxy):
    azurite.upload(log.root, path := f"{uuid4()}/a b%20+é/t")
    tables = {
        "abfss": f"abfss://{CONTAINER}/{path}",
        "wasbs": f"wasbs://lake@{ACCOUNT}.blob.core.windows.net/{path}",
        "az": f"az://lake/{path}",
    }
    storage = [azurite.entry(proxy=proxy), azurite.entry("az://lake", proxy=proxy)]
    server = serve(tables, storage=storage)
    for table in tables:
        assert (
            column(server.rows(table)) == column(server.rows(table, use_delta_format=True)) == IDS
        )
    url = server.query("az").files[0]["url"]
    assert url.startswith(server.endpoint if proxy else azurite.endpoint)
    other = url.partition("/t/" if not proxy else "/0/")
    log_url = f"{''.join(other[:2])}_delta_log/{0:020}.json?{url.partition('?')[2]}"
    assert requests.get(log_url).status_code == 403


def test_several_stores_in_one_server(serve, azurite, minio, log):
    tables = {
        "a": azurite.upload(log.root, str(uuid4())),
        "s": minio.upload(log.root, str(uuid4())),
    }
    keys = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={azurite.endpoint};"
    wrong = azurite.entry(f"{tables['a']}/wrong", options={"account_key": "AAAA"})
    server = serve(
        tables | {"t": log, "wrong": wrong["prefix"]},
        minio.env | {"AZURE_STORAGE_CONNECTION_STRING": keys},
        storage=[wrong],
    )
    assert [column(server.rows(table)) for table in "ast"] == [IDS] * 3
    assert "refused the server" in server.query("wrong").refusal()


def test_a_public_endpoint_is_what_urls_name(serve, azurite, log):
    public = azurite.endpoint.replace("127.0.0.1", "localhost")
    table = azurite.upload(log.root, str(uuid4()))
    server = serve({"t": table}, storage=[azurite.entry(publicEndpoint=public)])
    assert server.query().files[0]["url"].startswith(public)
    assert column(server.rows()) == IDS


def test_a_catalogs_signature_reads_the_table_but_reaches_no_recipient(
    serve, azurite, log, tmp_path
):
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 600))
    token = generate_container_sas(ACCOUNT, "lake", ACCOUNT_KEY, permission="rl", expiry=expiry)
    with CatalogStandIn(tmp_path) as catalog:
        catalog.lease = {"config": {"azure.sas-token": token}}
        table = catalog.register("s", "t", azurite.upload(log.root, str(uuid4())))
        server = serve(
            {"t": table}, catalogs=catalog.settings(), storage=[azurite.entry(options={})]
        )
        assert column(server.rows()) == IDS
        assert "sig=" not in server.query().text


class ManagedIdentity(StandIn):
    def answer(self, request):
        now, tenant = int(time.time()), str(uuid4())
        claims = {"aud": "https://storage.azure.com", "iss": f"https://sts.windows.net/{tenant}/"}
        claims |= {
            "iat": now - 60,
            "nbf": now - 60,
            "exp": now + 3600,
            "oid": tenant,
            "tid": tenant,
        }
        return 200, {"access_token": jwt.encode(claims, "k" * 32), "expires_on": now + 3600}


def test_a_managed_identity_signs_with_a_user_delegation_key(serve, log, tmp_path, request):
    (certificate := tmp_path / "certificate.pem").write_bytes(_self_signed("127.0.0.1"))
    request.addfinalizer((azurite := Azurite(tmp_path, certificate)).stop)
    table = {"location": azurite.upload(log.root, "t"), "accessModes": ["url", "dir"]}
    with ManagedIdentity() as identity:
        env = {"IDENTITY_ENDPOINT": identity.url, "IDENTITY_HEADER": "header"}
        env |= {"AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential"}
        env |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(certificate))
        server = serve({"t": table}, env, storage=[azurite.entry(options={})])
        files = server.query().files
        keys = server.request("POST", f"{route('t')}/temporary-table-credentials").lines[0]
    assert len(files) == len(IDS)
    for file in files:
        assert "skoid=" in file["url"]
        assert len(requests.get(file["url"], verify=certificate).content) == file["size"]
    assert "sr=d&sp=rl" in keys["credentials"]["azureUserDelegationSas"]["sasToken"]
