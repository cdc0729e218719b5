"""What an engine needs to renew its access token and its S3 keys."""

import json
import time
from base64 import urlsafe_b64decode
from functools import partial

import pytest
import requests

from tests.support.clock import offset_from
from tests.support.gateway import Bucket, loaded
from tests.support.identity_provider import IdentityProvider
from tests.support.logs import Log
from tests.support.processes import eventually

EXCHANGE = {"grant_type": "urn:ietf:params:oauth:grant-type:token-exchange"}


def bucket_of(caller, config):
    """The caller's server, with the keys that a catalog has vended."""
    keys = {"accessKeyId": "s3.access-key-id", "secretAccessKey": "s3.secret-access-key"}
    keys["sessionToken"] = "s3.session-token"
    return Bucket(caller, **{name: config[key] for name, key in keys.items()})


@pytest.mark.parametrize("path", ["/oauth/token", "/iceberg/v1/oauth/tokens"])
@pytest.mark.slow
def test_a_token_buys_only_itself_and_a_secret_buys_another(provider, start, tmp_path, path):
    client = "acme.eu", provider.add("acme.eu", 1, "--oauth")
    (clock := tmp_path / "clock").write_text("0")
    server = start("serve", "-c", provider.path, prepare=partial(offset_from, clock))
    post = partial(requests.post, server.endpoint + path)
    token = post({"grant_type": "client_credentials"}, auth=client).json()["access_token"]
    _, payload, _ = token.split(".")
    assert json.loads(urlsafe_b64decode(payload + "=="))["exp"] <= time.time() + 3301

    def move_clock(seconds):
        (draft := tmp_path / "draft").write_text(str(seconds))
        draft.rename(clock)

    form, bearer = EXCHANGE | {"subject_token": token}, {"Authorization": f"Bearer {token}"}
    move_clock(3400)
    eventually(lambda: post(form, headers=bearer).json()["expires_in"] <= 201)
    assert post(form, headers=bearer).json()["access_token"] == token
    assert server.with_token(token).version().status == 200
    renewed = post(form, auth=client).json()
    assert renewed["expires_in"] == 3600
    for other in (token[:-4], "", client[1]):
        assert post(EXCHANGE | {"subject_token": other}).json()["error"] == "invalid_client"
    assert post(form, auth=(client[0], "wrong")).status_code == 401

    move_clock(3602)
    eventually(lambda: server.with_token(token).version().status == 401)
    assert post(form, headers=bearer).status_code == 401
    assert server.with_token(renewed["access_token"]).version().status == 200


def test_keys_that_never_end_have_a_session_token_and_no_expiry(serve, tmp_path):
    config = loaded(serve({"t": Log(tmp_path / "t")}))["config"]
    assert config["s3.session-token"]
    assert not config.keys() & {
        "s3.session-token-expires-at-ms",
        "client.refresh-credentials-endpoint",
    }


@pytest.mark.slow
def test_federated_keys_end_with_their_token_and_name_where_to_get_more(provider):
    with IdentityProvider() as idp:
        server, ends = provider.serve(oidc=[idp.settings()]), int(time.time()) + 2
        table = loaded(server.with_token(idp.token(exp=ends)))
        first, later = table["config"], server.with_token(idp.token())
        assert first["s3.session-token-expires-at-ms"] == f"{ends}000"

        def refusal(config):
            return bucket_of(later, config).refusal(table["metadata-location"])

        eventually(lambda: refusal(first) == "InvalidAccessKeyId")
        url = first["client.refresh-credentials-endpoint"]
        assert requests.get(url).status_code == 401
        reply = requests.get(url, headers={"Authorization": f"Bearer {later.token}"})
        (renewed,) = reply.json()["storage-credentials"]
        assert table["metadata"]["location"].startswith(renewed["prefix"])
        assert refusal(renewed["config"]) is None


@pytest.mark.slow
def test_renewed_keys_finish_a_read_on_any_replica_without_shared_history(provider):
    provider.table["historyShared"] = False
    with IdentityProvider() as idp:
        provider.save(oidc=[idp.settings()], signingKeys="k" * 32)
        one, other = (provider.serve().with_token(idp.token()) for _ in range(2))
        table = loaded(one)
        time.sleep(0.01)  # A file's time may lag the clock by a tick.
        provider.log.commit(provider.file(1, 13), at_ms=time.time_ns() // 10**6)
        url = table["config"]["client.refresh-credentials-endpoint"]

        def refusal(url, **claims):
            token = idp.token(**claims)
            reply = requests.get(url, headers={"Authorization": f"Bearer {token}"}).json()
            bucket = bucket_of(other, reply["storage-credentials"][0]["config"])
            return bucket.refusal(table["metadata"]["snapshots"][-1]["manifest-list"])

        assert refusal(url) is None
        assert refusal(url.partition("?")[0]) and refusal(url[:-4]) and refusal(url, sub="other")
