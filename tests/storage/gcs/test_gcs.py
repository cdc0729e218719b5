"""Google Cloud Storage: a stand-in for the store, and Google's own library for signatures."""

import json
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import parse_qs, quote

import pyarrow as pa
import pytest
import requests
from google.auth import compute_engine
from google.cloud.storage._signing import generate_signed_url_v4
from google.oauth2.service_account import Credentials

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import SharingError
from sharing_server.storage.gcs import identity as google_identity
from sharing_server.storage.gcs.bucket import GcsBucket
from tests.support.gcs import ACCESS_TOKEN, EMAIL, Google
from tests.support.logs import ODD_NAMES, Log
from tests.support.rows import column
from tests.support.unity import CatalogStandIn

NOW = int(datetime(2026, 1, 1, 12, tzinfo=UTC).timestamp())


@pytest.fixture
def google(tmp_path):
    log = Log(tmp_path / "my_lake/a b/t")
    log.commit(*(log.data(name, id=[id]) for id, name in enumerate(ODD_NAMES)))
    with Google(tmp_path) as google:
        yield google


@pytest.fixture
def keyless(monkeypatch, google):
    """A machine's account. Google's hosts are fixed, so the transport answers for them."""
    key, asked = Credentials.from_service_account_info(google.account), []

    def transport(url, body=None, **_):
        asked.append((url, body))
        reply = {"access_token": ACCESS_TOKEN, "expires_in": 3600, "email": EMAIL, "scopes": []}
        if f"/{EMAIL}:signBlob" in url:
            signed = key.sign_bytes(b64decode(json.loads(body)["payload"]))
            reply = {"signedBlob": b64encode(signed).decode()}
        headers = {"content-type": "application/json"}
        return SimpleNamespace(status=200, data=json.dumps(reply).encode(), headers=headers)

    machine = compute_engine.Credentials(universe_domain="googleapis.com")
    monkeypatch.setattr(google_identity, "Request", lambda: transport)
    monkeypatch.setattr("google.auth.default", lambda _: (machine, None))
    return GcsBucket("my_lake", StorageSettings.model_construct(prefix="gs://my_lake")), asked


def test_a_bucket_with_an_underscore_and_odd_paths(serve, google):
    server = serve({"t": "gs://my_lake/a b/t"}, storage=[google.entry("my_lake")])
    for use_delta_format in (False, True):
        assert column(server.rows(use_delta_format=use_delta_format)) == list(range(len(ODD_NAMES)))
    url = server.query().files[0]["url"]
    assert url.startswith(google.url)
    assert requests.get(url.replace("/t/", "/u/")).status_code == 403


def test_the_key_file_variable_and_its_absence(serve, google, tmp_path):
    (tmp_path / "key.json").write_text(json.dumps(google.account))
    tables, storage = {"t": "gs://my_lake/a b/t"}, [google.entry("my_lake", options={})]
    with_key = serve(tables, {"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}, storage=storage)
    assert len(with_key.rows()) == len(ODD_NAMES)
    assert "no credentials" in serve(tables, storage=storage).query().refusal()


@pytest.mark.slow
def test_a_catalogs_token_reads_the_table_but_reaches_no_recipient(serve, google, tmp_path):
    with CatalogStandIn(tmp_path) as catalog:
        catalog.lease = {"config": {"gcs.oauth-token": ACCESS_TOKEN}}
        table = catalog.register("s", "t", "gs://my_lake/a%20b/t")
        storage = [google.entry("my_lake", options={})]
        server = serve({"t": table}, catalogs=catalog.settings(), storage=storage)
        assert len(server.rows()) == len(ODD_NAMES)
        assert ACCESS_TOKEN not in server.query().text


@pytest.mark.slow
def test_urls_equal_googles_with_a_key_and_without(google, keyless, tmp_path):
    entry = StorageSettings.from_values(google.entry("my_lake", endpoint=None), tmp_path)
    for bucket in (GcsBucket("my_lake", entry), keyless[0]):
        signer, paths = bucket.signer("t é/", NOW, 900), [quote(name) for name in ODD_NAMES]
        for path, signature in zip(paths, signer.signatures(pa.array(paths)), strict=True):
            assert f"{signer.prefix}{path}{signer.query}{signature}" == generate_signed_url_v4(
                Credentials.from_service_account_info(google.account),
                f"/my_lake/{quote('t é')}/{path}",
                900,
                "https://storage.googleapis.com",
                _request_timestamp="20260101T120000Z",
            )


def test_a_directory_token_is_asked_for_one_folder_to_read(keyless):
    bucket, asked = keyless
    assert bucket.directory_keys('a"b/orders', 900).values == {"oauthToken": ACCESS_TOKEN}
    url, form = asked[-1]
    options = json.loads(requests.utils.unquote(parse_qs(form.decode())["options"][0]))
    (rule,) = options["accessBoundary"]["accessBoundaryRules"]
    assert url == "https://sts.googleapis.com/v1/token"
    assert rule["availableResource"] == "//storage.googleapis.com/projects/_/buckets/my_lake"
    assert rule["availablePermissions"] == ["inRole:roles/storage.objectViewer"]
    assert rule["availabilityCondition"]["expression"] == (
        r'resource.name.startsWith("projects/_/buckets/my_lake/objects/a\"b/orders/") || '
        "api.getAttribute('storage.googleapis.com/objectListPrefix', '')"
        r'.startsWith("a\"b/orders/")'
    )


@pytest.mark.parametrize(
    ("email", "status"), [("project.svc.id.goog", 400), (EMAIL, 403), (EMAIL, 404), (EMAIL, 429)]
)
def test_an_identity_that_cannot_sign_is_told_the_remedy(monkeypatch, email, status):
    def transport(url, **_):
        reply = {"access_token": ACCESS_TOKEN, "expires_in": 3600, "email": email, "scopes": []}
        data, headers = json.dumps(reply).encode(), {"content-type": "application/json"}
        return SimpleNamespace(
            status=status if "signBlob" in url else 200, data=data, headers=headers
        )

    machine = compute_engine.Credentials(universe_domain="googleapis.com")
    monkeypatch.setattr(google_identity, "Request", lambda: transport)
    monkeypatch.setattr("google.auth.default", lambda _: (machine, None))
    bucket = GcsBucket("lake", StorageSettings.model_construct(prefix="gs://lake"))
    with pytest.raises(SharingError) as caught:
        bucket.signer("t/", NOW, 900).signatures(pa.array(["a"]))
    will_pass = status == 429
    assert caught.value.status == (503 if will_pass else 400)
    assert ("iam.gke.io/gcp-service-account" in caught.value.message) != will_pass
