"""Recipients from an identity provider's tokens."""

import time

import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.identity_provider import IdentityProvider
from tests.support.processes import eventually
from tests.support.rows import column


@pytest.fixture
def idp():
    idp = IdentityProvider()
    yield idp
    idp.stop()


@pytest.mark.slow
def test_claims_give_the_slice_and_narrow_the_shares(provider, idp):
    server = provider.serve(oidc=[idp.settings(sharesClaim="scope")])

    def caller(**claims):
        return server.with_token(idp.token(**{"scope": "s other"} | claims))

    for use_delta_format in (False, True):
        assert column(caller().rows(use_delta_format=use_delta_format)) == [11, 12]
    assert column(caller(org=["1", "2"]).rows()) == [11, 12, 21, 22]
    assert caller().query("other.d.t").status == caller(scope=None).query().status == 404
    for unusable in (None, "", [], {"a": 1}, True):
        assert 'property "tenant"' in caller(org=unusable).query().refusal(403)
    assert eventually(provider.audit)[0]["recipient"] == "idp:a b+\\xe9"

    url = caller().query().files[0]["url"]
    assert requests.get(url.replace("%5B%221%22%5D", "%5B%222%22%5D")).status_code == 403


def test_tokens_that_must_be_refused(provider, idp):
    server = provider.serve(oidc=[idp.settings()])
    for token in (
        idp.token(exp=time.time() - 100),
        idp.token(exp=None),
        idp.token(nbf=time.time() + 100),
        idp.token(aud="another"),
        idp.token(aud=None),
        idp.token(iss="http://127.0.0.1:9"),
        idp.token(sub=None),
        idp.token(key=rsa.generate_private_key(65537, 2048)),
        idp.token(algorithm="PS256"),
        idp.token(algorithm="none"),
        idp.token(algorithm="HS256", key="k" * 32),
    ):
        assert server.with_token(token).query().status == 401
    assert server.with_token(idp.token()).query().status == 200


@pytest.mark.slow
def test_keys_rotate_but_unknown_ids_cause_no_flood(provider, idp):
    idp.is_down = True
    server, old = provider.serve(oidc=[idp.settings(jwksUrl=f"{idp.url}/keys")]), idp.token()
    assert "identity provider" in server.with_token(old).version().refusal(503)
    idp.is_down = False
    eventually(lambda: server.with_token(old).version().status == 200)
    idp.rotate()
    eventually(lambda: server.with_token(idp.token()).version().status == 200)
    assert server.with_token(old).version().status == 401
    for n in range(30):
        assert server.with_token(idp.token(kid=f"made-up-{n}")).version().status == 401
    assert idp.fetches < 8


@pytest.mark.parametrize("denial", [{"deny": "a b+é"}, {"denyProperties": {"tenant": "01"}}])
@pytest.mark.slow
def test_one_tenant_can_be_denied(provider, idp, denial):
    server = provider.serve(oidc=[idp.settings()])
    denied = server.with_token(idp.token())
    url = denied.query().files[0]["url"]
    provider.save(oidc=[idp.settings(**denial)])
    eventually(lambda: denied.version().status == 401)
    record = eventually(lambda: [r for r in provider.audit() if r["status"] == 401])[-1]
    assert record["recipient"].startswith("idp:a b")
    assert requests.get(url).status_code == 403
    assert column(server.with_token(idp.token(sub="b", org=2)).rows()) == [21, 22]


def test_the_audience_may_be_in_another_claim(provider, idp):
    server = provider.serve(oidc=[idp.settings(audienceClaim="client_id")])
    assert column(server.with_token(idp.token(aud=None, client_id="sharing")).rows()) == [11, 12]
    for claims in ({"client_id": "another"}, {"aud": "sharing"}):
        assert server.with_token(idp.token(**claims)).query().status == 401


@pytest.mark.slow
def test_only_some_subjects_or_claims_are_admitted(provider, idp):
    required = {"groups": ["partners", "staff"], "email_verified": True, "scope": "read"}
    server = provider.serve(oidc=[idp.settings(allow=["ada", "bo"], requireClaims=required)])

    def caller(**claims):
        usual = {"sub": "ada", "groups": ["x", "staff"], "email_verified": True, "scope": "a read"}
        return server.with_token(idp.token(**usual | claims))

    assert column(caller().rows()) == column(caller(sub="bo", groups="partners").rows()) == [11, 12]
    assert "not admitted" in caller(sub="cy").query().refusal(401)
    for claim, value in (
        *(("groups", "x"), ("groups", None), ("groups", "x staff")),
        *(("email_verified", False), ("scope", "reader")),
    ):
        assert claim in caller(**{claim: value}).query().refusal(401)

    url = caller().query().files[0]["url"]
    for narrowed in ({"allow": "bo"}, {"requireClaims": {"groups": "partners"}}):
        provider.save(oidc=[idp.settings(requireClaims=required)])
        eventually(lambda: requests.get(url).ok)
        provider.save(oidc=[idp.settings(**{"requireClaims": required} | narrowed)])
        eventually(lambda: requests.get(url).status_code == 403)
