"""Recipients from an identity provider's tokens."""

import json
import time

import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.gateway import Bucket
from tests.support.identity_provider import IdentityProvider
from tests.support.pages import portal_of
from tests.support.processes import eventually, run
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


NESTED_SETTINGS = {
    "audienceClaim": "client.audience",
    "recipientClaim": "client.name",
    "sharesClaim": "resource_access.app.example.com.roles",
    "propertyClaims": {"tenant": "https://example.com/org.id"},
    "requireClaims": {"realm_access.roles": "partner", "client.checks.passed": True},
    "denyProperties": {"tenant": "13"},
}
NESTED_CLAIMS = {
    "aud": None,
    "client": {"audience": "sharing", "name": "acme", "checks": {"passed": True}},
    "resource_access": {"app.example.com": {"roles": ["s"]}, "app": {"roles": ["other"]}},
    "https://example.com/org": {"id": 2},
    "realm_access": {"roles": ["partner", "staff"]},
}


def test_every_key_may_name_a_nested_claim(provider, idp):
    server = provider.serve(oidc=[idp.settings(shares=["s", "other"], **NESTED_SETTINGS)])

    def caller(claims):
        return server.with_token(idp.token(**NESTED_CLAIMS | claims))

    assert column(caller({}).rows()) == [21, 22]
    assert eventually(provider.audit)[0]["recipient"] == "idp:acme"
    assert caller({}).query("other.d.t").status == 404
    assert "ended your access" in caller({"https://example.com/org": {"id": 13}}).query().text
    for change in ({"audience": "another"}, {"name": None}, {"checks": {"passed": False}}):
        assert caller({"client": NESTED_CLAIMS["client"] | change}).query().status == 401
    for wrong in (None, "partner", ["roles"], [{"roles": "partner"}], {"roles": {"partner": 1}}):
        assert "realm_access.roles" in caller({"realm_access": wrong}).query().refusal(401)

    def explain(claims):
        flags = "--as", "idp:acme", "--claims", json.dumps(claims)
        return run("explain", "s.d.t", *flags, folder=provider.folder)

    assert '"id":21' in explain(NESTED_CLAIMS).output
    assert 'admits no "acme"' in explain(5).log


def test_urls_s3_keys_and_sessions_carry_nested_claims(provider, idp):
    server = provider.serve(oidc=[idp.settings(**NESTED_SETTINGS)])
    caller = server.with_token(idp.token(**NESTED_CLAIMS))
    url, bucket, portal = caller.query().files[0]["url"], Bucket(caller), portal_of(caller)
    assert requests.get(url).ok
    assert column(bucket.rows()) == [21, 22]
    assert "s.d.t" in portal.open("").text

    narrowed = NESTED_SETTINGS | {"requireClaims": {"realm_access.roles": "owner"}}
    provider.save(oidc=[idp.settings(**narrowed)])
    server.settled()
    assert requests.get(url).status_code == 403
    assert bucket.refusal("_delta_log/_last_checkpoint") == "InvalidAccessKeyId"
    assert "sign-in" in portal.open("").url


def test_a_top_level_claim_with_periods_hides_the_nested_one(provider, idp):
    keys = {"propertyClaims": {"tenant": "org.id"}, "requireClaims": {"realm.roles": "partner"}}
    server = provider.serve(oidc=[idp.settings(**keys)])

    def query(flat):
        nested = {"org": {"id": 2}, "realm": {"roles": "partner"}}
        return server.with_token(idp.token(**nested | flat)).query()

    def tenants(flat):
        return {file["partitionValues"]["tenant"] for file in query(flat).files}

    assert (tenants({}), tenants({"org.id": 1})) == ({"2"}, {"1"})
    for empty in ("", [], {}, False):
        assert 'property "tenant"' in query({"org.id": empty}).refusal(403)
    for other in ("guest", []):
        assert "realm.roles" in query({"realm.roles": other}).refusal(401)


def test_a_name_that_fits_two_nested_claims_refuses_the_token(provider, idp):
    keys = {"propertyClaims": {"tenant": "a.b.c"}, "denyProperties": {"tenant": "13"}}
    server = provider.serve(oidc=[idp.settings(shares="other", **keys)])

    def query(claims):
        return server.with_token(idp.token(**claims)).query("other.d.t")

    assert query({"a": {"b.c": 1, "b": {"d": 13}}}).status == 200
    for claims in ({"a": {"b.c": 1, "b": {"c": 13}}}, {"a.b": {"c": 1}, "a": {"b": {"c": 13}}}):
        assert "several claims" in query(claims).refusal(401)
