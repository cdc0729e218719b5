"""`follow` against servers and networks that cut, expire, page and leave things out."""

import json
import re
import threading
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sharing_server.errors import FollowError
from sharing_server.follow import changes, credentials, downloads, feed, fresh_urls
from tests.support.front import Front
from tests.support.logs import masked, remove
from tests.support.processes import eventually
from tests.support.servers import TOKEN
from tests.support.web import StandIn


def ids(url, **options):
    batches = changes(url, available_now=True, **options)
    return sorted(id for batch in batches for id in batch.rows.read_all()["id"].to_pylist())


def without_end_lines(request):
    capabilities = request.headers.get("delta-sharing-capabilities", "")
    del request.headers["delta-sharing-capabilities"]
    request.headers["delta-sharing-capabilities"] = capabilities.replace("includeend", "x")


def before_last_file(body):
    return body[: body.rindex(b'{"file"')]


CUTS = {
    "between lines": before_last_file,
    "in a line": lambda body: body[: body.rindex(b'{"file"') + 20],
    "before all": lambda body: b"",
    "with an error": lambda body: (
        before_last_file(body) + b'{"endStreamAction": {"errorMessage": "Out of luck."}}\n'
    ),
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("version", [None, 0], ids=["snapshot", "changes"])
@pytest.mark.slow
def test_a_reply_that_is_cut_short_is_asked_for_again(serve, log, cut, version):
    log.append(4), log.append(5)
    cuts = [CUTS[cut]]

    def after(request, body):
        return cuts.pop()(body) if cuts and b'{"file"' in body else body

    with Front(serve({"t": log}), after=after) as front:
        assert ids(front.url(), starting_version=version) == [1, 2, 3, 4, 5]
    assert not cuts


@pytest.mark.parametrize("before", [lambda request: None, without_end_lines])
def test_a_reply_that_is_always_cut_delivers_nothing(serve, log, monkeypatch, before):
    def after(request, body):
        return before_last_file(body) if b'{"file"' in body else body

    log.append(4)
    monkeypatch.setattr(feed, "PATIENCE_SECONDS", 0)
    with Front(serve({"t": log}), before, after) as front, pytest.raises(FollowError, match="cut"):
        next(changes(front.url(), available_now=True))


def test_writer_features_do_not_matter(serve, log):
    def after(request, body):
        return body if request.is_file else re.sub(rb',"writerFeatures":\[.*?\]', b"", body)

    with Front(serve({"t": log}), after=after) as front:
        assert (
            b"writerFeatures"
            not in front.changes(
                capabilities="responseformat=delta", startingVersion=0
            ).text.encode()
        )
        assert ids(front.url(), starting_version=0) == [1, 2, 3]


@pytest.mark.parametrize("version", [None, 0], ids=["snapshot", "changes"])
def test_a_server_that_pages_unasked(serve, log, version):
    def before(request):
        if request.route.endswith("/query"):
            request.body = json.dumps(json.loads(request.body) | {"maxFiles": 1})
        elif request.route.endswith("/changes"):
            request.path += "&maxFiles=1"

    log.append(4), log.append(5)
    with Front(serve({"t": log}), before) as front:
        assert ids(front.url(), starting_version=version) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("has_history", [True, False])
@pytest.mark.slow
def test_urls_that_expire_in_a_long_read_are_renewed(serve, log, monkeypatch, has_history):
    """The table moves on meanwhile, and the snapshot must not."""
    replies = []

    def before(request):
        if request.route.endswith("/query"):
            replies.append(request)
        elif request.is_file:
            request.path, _, reply = request.path.rpartition("&reply=")
            return (403, b"Expired") if int(reply) < valid_from else None

    def after(request, body):
        return (
            body
            if request.is_file
            else re.sub(rb'("path":"[^"]*)', rb"\1&reply=%d" % len(replies), body)
        )

    monkeypatch.setattr(downloads, "_FILES_AHEAD", 1)
    for id in range(4, 9):
        log.append(id)
    valid_from = 0
    with Front(
        serve({"t": {"location": log, "historyShared": has_history}}), before, after
    ) as front:
        rows = next(changes(front.url())).rows
        found = rows.read_next_batch()["id"].to_pylist()
        log.commit(remove(log.first)), log.append(9)
        valid_from = len(replies) + 1
        assert sorted(found + rows.read_all()["id"].to_pylist()) == list(range(1, 9))
    assert len(replies) == valid_from


def test_urls_are_renewed_before_they_end(serve, log, monkeypatch):
    server = serve({"t": log})
    rows = next(changes(server.url())).rows
    asked = server.audited("query")
    monkeypatch.setattr(fresh_urls, "_USED_SHARE_OF_LIFETIME", 1e-9)
    assert len(rows.read_all()) == 3
    eventually(lambda: server.audited("query") > asked)


@pytest.mark.parametrize("answer", [(200, b"<html>Sign in</html>"), (200, b""), (500, b"")])
@pytest.mark.slow
def test_what_is_not_the_file_is_fetched_again(serve, log, answer):
    log.commit(remove(log.first), masked(log.first, log.vector([0])))
    seen = set()

    def before(request):
        if request.is_file and request.route not in seen:
            seen.add(request.route)
            return answer

    with Front(serve({"t": log}), before) as front:
        assert ids(front.url()) == [2, 3]
    assert len(seen) == 2


class TokenEndpoint(StandIn):
    def __init__(self, *answers):
        super().__init__()
        self.answers, self.requests, self.is_over = list(answers), [], threading.Event()

    def answer(self, request):
        self.requests.append((request.headers["Authorization"], parse_qs(request.body.decode())))
        if (answer := self.answers.pop(0)) == "silence":
            self.is_over.wait(60)
        return (
            (200, {"access_token": answer, "expires_in": "3600"})
            if isinstance(answer, str)
            else answer
        )


def profile(server, **keys):
    path = server.folder / "oauth.share"
    path.write_text(json.dumps({"shareCredentialsVersion": 2, "endpoint": server.endpoint, **keys}))
    return f"{path}#s.d.t"


def with_secret(server, tokens):
    keys = {"clientId": "me", "clientSecret": "sé", "scope": "a b", "tokenEndpoint": tokens.url}
    return profile(server, type="oauth_client_credentials", **keys)


@pytest.mark.slow
def test_oauth_outlasts_silence_an_outage_and_a_revoked_token(serve, log, monkeypatch):
    monkeypatch.setattr(credentials, "_TIMEOUTS", (5, 0.5))
    with TokenEndpoint("silence", (503, b""), "revoked", TOKEN) as tokens:
        assert ids(with_secret(serve({"t": log}), tokens)) == [1, 2, 3]
        tokens.is_over.set()
    grant = {"grant_type": ["client_credentials"], "scope": ["a b"]}
    assert tokens.requests == [("Basic bWU6c8Op", grant)] * 4


@pytest.mark.parametrize(
    ("answer", "cause"), [((401, {}), "answered 401"), ((200, b"<html>"), "no access token")]
)
def test_a_refused_sign_in_is_not_repeated(serve, log, answer, cause):
    with TokenEndpoint(answer) as tokens, pytest.raises(FollowError, match=cause):
        ids(with_secret(serve({"t": log}), tokens))


def test_oauth_with_a_private_key(serve, log, tmp_path):
    key, form = rsa.generate_private_key(65537, 2048), serialization.PrivateFormat.PKCS8
    pem = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    (tmp_path / "key.pem").write_bytes(pem)
    with TokenEndpoint(TOKEN) as tokens:
        auth = {"tokenEndpoint": tokens.url, "clientId": "me", "issuer": "idp", "audience": "us"}
        auth["privateKey"] = {"privateKeyFile": str(tmp_path / "key.pem"), "keyId": "k"}
        url = profile(serve({"t": log}), type="oauth_jwt_bearer_private_key_jwt", auth=auth)
        assert ids(url) == [1, 2, 3]
    (assertion,) = tokens.requests[0][1]["assertion"]
    claims = jwt.decode(assertion, key.public_key(), ["RS256"], audience="idp", issuer="me")
    assert (claims["resource"], jwt.get_unverified_header(assertion)["kid"]) == ("us", "k")


def test_a_netrc_file_does_not_replace_the_token(serve, log, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert ids(profile(serve({"t": log}), type="bearer_token", bearerToken=TOKEN)) == [1, 2, 3]


def test_a_store_that_is_down_is_outlasted(serve, log, monkeypatch):
    monkeypatch.setattr(downloads, "_LONGEST_PAUSE_SECONDS", 0)
    outage = [(503, b"")] * 10
    with Front(serve({"t": log}), lambda r: r.is_file and outage and outage.pop()) as front:
        assert ids(front.url()) == [1, 2, 3]
    assert not outage


@pytest.mark.parametrize("said", [b"0", b"null", b"9"])
def test_no_file_is_dropped_for_the_version_on_its_line(serve, log, said):
    def after(request, body):
        is_range = b"startingVersion" in request.body
        return (
            body
            if request.is_file or is_range
            else re.sub(rb'"version":1,"t', b'"version":%b,"t' % said, body)
        )

    with Front(serve({"t": log}), after=after) as front:
        assert ids(front.url()) == [1, 2, 3]
        if said != b"null":
            with pytest.raises(FollowError, match="sent others"):
                ids(front.url(), starting_version=1)
