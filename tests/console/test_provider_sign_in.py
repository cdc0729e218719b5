"""Signing in to the console through an identity provider: the client, refusals and roles."""

import pytest

from tests.support.identity_provider import BASIC, POST, PUBLIC, IdentityProvider
from tests.support.pages import Visitor

ODD_ID, ODD_SECRET = "urn:the console", "a+b c:d%41&é/="


@pytest.fixture
def idp():
    with IdentityProvider() as idp:
        idp.person = {"sub": "kim", "groups": ["ops"]}
        yield idp


@pytest.fixture
def serve_console(administered, idp):
    def serve_console(**keys):
        _, id, secret = idp.client
        usual = {"issuer": idp.url, "audience": "admin", "admins": "ops"}
        client = {"clientId": id, "clientSecret": secret}
        administered.config["admin"]["oidc"] = usual | client | keys
        return administered.serve()

    return serve_console


def sign_in(server):
    return Visitor(f"{server.admin.origin}/").open("oidc-start")


def test_the_secret_is_sent_in_one_way_that_the_provider_takes(serve_console, idp):
    idp.client = BASIC, ODD_ID, ODD_SECRET
    server = serve_console()
    for listed, registered, used in (
        ([POST, BASIC], BASIC, [BASIC]),
        (None, BASIC, [BASIC]),
        (["private_key_jwt"], BASIC, [BASIC]),
        ([POST], POST, [POST]),
        ([BASIC, POST], POST, [BASIC, POST]),
    ):
        idp.methods, idp.methods_used = listed, []
        idp.client = registered, ODD_ID, ODD_SECRET
        assert "oidc:kim admin" in sign_in(server).text
        assert idp.methods_used == used


def test_a_public_client_names_itself_in_the_body(serve_console, idp):
    idp.client, idp.methods = (PUBLIC, ODD_ID, None), [BASIC, POST]
    assert "oidc:kim admin" in sign_in(serve_console()).text
    assert idp.methods_used == [PUBLIC]


def test_a_wrong_secret_is_explained_and_goes_only_where_discovery_allows(serve_console, idp):
    server = serve_console(clientSecret="wrong")
    for listed, used in (([BASIC, POST], [BASIC, POST]), ([BASIC], [BASIC]), (None, [BASIC])):
        idp.methods, idp.methods_used = listed, []
        page = sign_in(server)
        assert (page.status, idp.methods_used) == (401, used)
        assert f"invalid_client: Authentication by {BASIC} failed." in page.text


@pytest.mark.parametrize("place", ["redirect_error", "token_error"])
def test_the_providers_reason_is_shown_as_one_short_line_of_text(serve_console, idp, place):
    server = serve_console()

    def refused_with(description):
        setattr(idp, place, {"error": "access_denied", "error_description": description})
        page = sign_in(server)
        assert page.status == 401
        return page

    assert "access_denied: User is not assigned. " in refused_with("User is not assigned.").text
    marked_up = refused_with('<marquee id="x">&amp; {{7*7}}</marquee>')
    assert '<marquee id="x">&amp; {{7*7}}</marquee>' in marked_up.text
    assert "marquee" not in [tag for tag, _ in marked_up.tags]
    assert 300 < refused_with("ж" * 1000).text.count("ж") <= 400
    assert "Bad (the secret)." in refused_with("Bad hush").text
    assert "one two three" in refused_with("one\r\ntwo\x1b\u202ethree").text
    assert "one two three" in server.settled().log


def test_odd_refusals_of_the_token_endpoint(serve_console, idp):
    server = serve_console()
    for reply, shown in (
        ({"errorCode": "invalid_client", "errorSummary": "Unknown"}, "invalid_client: Unknown."),
        ({"error": "invalid_grant", "error_description": {"a": 1}}, "refused: invalid_grant."),
        ({"error": ["x"], "error_description": "half \ud800 a pair"}, "refused: half a pair."),
        ({}, "it gave no reason"),
    ):
        idp.token_error, idp.methods_used = reply, []
        page = sign_in(server)
        assert (page.status, idp.methods_used) == (401, [BASIC])
        assert shown in page.text


def test_a_scope_without_openid_is_explained(serve_console):
    assert "Put openid in admin.oidc.scope" in sign_in(serve_console(scope="profile")).text


def test_an_admins_name_and_role_may_be_nested(serve_console, idp):
    server = serve_console(nameClaim="user.name", roleClaim="realm_access.roles", viewers="audit")

    def statuses(claims):
        """Of the console, and of a change through the API."""
        idp.person = {"user": {"name": "lee"}} | claims
        api = server.admin.with_token(idp.token(aud="admin", **idp.person))
        return sign_in(server).status, api.request("PUT", "/shares/x", {}).status_code

    assert statuses({"realm_access": {"roles": ["ops"]}}) == (200, 201)
    assert "oidc:lee admin" in sign_in(server).text
    assert statuses({"realm_access": {"roles": ["sales"]}, "roles": ["ops"]}) == (403, 403)
    assert statuses({"realm_access": {"roles": ["ops"]}, "realm_access.roles": []}) == (403, 403)
    both = {"realm_access": {"roles": ["ops"]}, "realm_access.roles": "audit"}
    assert statuses(both) == (200, 403)
    assert "oidc:lee viewer" in sign_in(server).text


@pytest.mark.slow
def test_a_provider_that_fails_is_named_as_the_cause(serve_console, idp):
    server = serve_console()
    for body in ({}, b"<h1>Oops</h1>"):
        idp.redeem = lambda request, body=body: (500, body)
        page = sign_in(server)
        assert page.status == 503 and "has failed, with HTTP status 500" in page.text
