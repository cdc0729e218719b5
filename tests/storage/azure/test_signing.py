"""Our shared access signatures against those of Microsoft's SDK, at a fixed time."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, quote

import pyarrow as pa
import pytest
from azure.core.credentials import AccessToken
from azure.identity import ClientSecretCredential
from azure.storage.blob import BlobServiceClient, UserDelegationKey, generate_blob_sas
from azure.storage.blob._shared_access_signature import X_MS_VERSION
from azure.storage.filedatalake import generate_directory_sas

from sharing_server.config.storage import StorageSettings
from sharing_server.storage.azure import sas as azure_sas
from sharing_server.storage.azure.container import AzureContainer
from sharing_server.storage.azure.sas import AzureKey, AzureSigner
from tests.support.logs import ODD_NAMES

UNTIL = datetime(2026, 1, 1, 12, tzinfo=UTC)
KEY = b64encode(b"secret" * 8).decode()
DELEGATION = {
    "signed_oid": ("skoid", "object"),
    "signed_tid": ("sktid", "tenant"),
    "signed_start": ("skt", "2026-01-01T00:00:00Z"),
    "signed_expiry": ("ske", "2026-01-02T00:00:00Z"),
    "signed_service": ("sks", "b"),
    "signed_version": ("skv", "2024-08-04"),
}


@pytest.fixture(autouse=True)
def the_sdks_version(monkeypatch):
    monkeypatch.setattr(azure_sas, "SERVICE_VERSION", X_MS_VERSION)


@pytest.mark.parametrize("delegated", [False, True])
def test_blob_signatures_equal_the_sdks(monkeypatch, delegated):
    ours, theirs = AzureKey(KEY), {"account_key": KEY}
    if delegated and DELEGATION["signed_version"][1] != X_MS_VERSION:
        # The SDK signs only for its own version, and the newest has four more empty lines.
        # Azurite verifies ours as it is, in tests/storage/azure/test_azurite_full.py.
        tail = azure_sas._TAIL
        monkeypatch.setattr(
            azure_sas, "_TAIL", ("skdutid", "sduoid", *tail[:6], "srh", "srq", *tail[6:])
        )
    if delegated:
        ours, key = AzureKey(KEY, dict(DELEGATION.values())), UserDelegationKey()
        vars(key).update({name: value for name, (_, value) in DELEGATION.items()}, value=KEY)
        theirs = {"user_delegation_key": key}
    signer = AzureSigner("", "account/lake/t é/", ours, int(UNTIL.timestamp()))
    signatures = signer.signatures(pa.array(map(quote, ODD_NAMES)))
    for name, signature in zip(ODD_NAMES, signatures, strict=True):
        token = generate_blob_sas(
            "account", "lake", f"t é/{name}", permission="r", expiry=UNTIL, **theirs
        )
        assert parse_qs(f"{signer.query[1:]}{signature}") == parse_qs(token)


def test_a_directory_signature_equals_the_sdks(tmp_path):
    entry = {"prefix": "az://lake", "options": {"account_name": "account", "account_key": KEY}}
    keys = AzureContainer("lake", StorageSettings.from_values(entry, tmp_path)).directory_keys(
        "a b/orders", 900
    )
    token = generate_directory_sas("account", "lake", "a b/orders", KEY, "rl", keys.expires)
    assert parse_qs(keys.values["sasToken"]) == parse_qs(token)


def test_no_url_claims_to_outlive_its_delegation_key():
    key, until = AzureKey(KEY, dict(DELEGATION.values())), UNTIL + timedelta(days=2)
    assert (
        AzureSigner("", "", key, int(until.timestamp())).expires_ms
        == key.expires.timestamp() * 1000
    )


def test_a_connection_strings_endpoint_suffix(monkeypatch):
    text = f"AccountName=account;AccountKey={KEY};EndpointSuffix=core.chinacloudapi.cn"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    ours = AzureContainer("lake", StorageSettings.model_construct(prefix="az://lake"))
    theirs = BlobServiceClient.from_connection_string(text).get_container_client("lake")
    assert ours.signer("", 0, 900).prefix == f"{theirs.url}/"


@pytest.mark.parametrize("token_minutes", [80, 20])
def test_onelake_gets_a_key_of_an_hour_at_most_within_its_tokens_life(
    monkeypatch, tmp_path, token_minutes
):
    now, asked = datetime.now(UTC), []
    token = AccessToken("token", int(now.timestamp()) + 60 * token_minutes)

    def delegate(client, start, end):
        asked.append((start, end))
        key = UserDelegationKey()
        vars(key).update({name: value for name, (_, value) in DELEGATION.items()}, value=KEY)
        key.signed_expiry = f"{end:%Y-%m-%dT%H:%M:%SZ}"
        return key

    monkeypatch.setattr(ClientSecretCredential, "get_token", lambda *_: token)
    monkeypatch.setattr(BlobServiceClient, "get_user_delegation_key", delegate)
    name = "workspace@onelake.dfs.fabric.microsoft.com"
    entry = {
        "prefix": f"abfss://{name}",
        "options": dict.fromkeys(("tenant_id", "client_id", "client_secret"), "x"),
    }
    container = AzureContainer(name, StorageSettings.from_values(entry, tmp_path))
    signers = [container.signer("t/", int(now.timestamp()), 3600) for _ in range(3)]
    ((start, end),) = asked
    assert start < now < now + timedelta(minutes=19) < end <= start + timedelta(hours=1)
    assert signers[0].expires_ms <= 1000 * end.timestamp() <= 1000 * token.expires_on
