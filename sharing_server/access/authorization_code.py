"""OpenID Connect's authorization code flow with PKCE, by which a browser signs an admin in."""

import secrets
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from yarl import URL

from sharing_server.access.admins import Admin, Admins
from sharing_server.access.jwts import invalid_token
from sharing_server.config.admin import AdminIssuer
from sharing_server.config.issuers import trusted_url
from sharing_server.errors import Unauthenticated, Unavailable

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LONGEST_REASON = 400


@dataclass(frozen=True)
class Attempt:
    """What a browser keeps between leaving for the identity provider and coming back."""

    state: str = field(default_factory=secrets.token_urlsafe)
    nonce: str = field(default_factory=secrets.token_urlsafe)
    verifier: str = field(default_factory=secrets.token_urlsafe)


class _Credentials(NamedTuple):
    """What a request to the token endpoint adds to say which client it is from."""

    form: dict[str, str]
    headers: dict[str, str]


async def authorization_url(issuer: AdminIssuer, attempt: Attempt, redirect_uri: str) -> str:
    challenge = urlsafe_b64encode(sha256(attempt.verifier.encode()).digest()).decode().rstrip("=")
    url = URL(_endpoint(await _discover(issuer), "authorization_endpoint")).update_query(
        response_type="code",
        client_id=issuer.client_id or "",
        redirect_uri=redirect_uri,
        scope=issuer.scope,
        state=attempt.state,
        nonce=attempt.nonce,
        code_challenge=challenge,
        code_challenge_method="S256",
    )
    return str(url)


async def admin_of_code(
    admins: Admins, issuer: AdminIssuer, attempt: Attempt, redirect_uri: str, code: str
) -> Admin:
    """Redeems an authorization code for an ID token, and gives the admin that it names."""
    grant = {
        "grant_type": "authorization_code",
        "code": code,
        "redirect_uri": redirect_uri,
        "code_verifier": attempt.verifier,
    }
    claims = await admins.verified(await _id_token(issuer, grant), issuer.client_id or "")
    if claims.get("nonce") != attempt.nonce:
        raise invalid_token("it is from another attempt to sign in")
    return admins.of_claims(claims)


def refusal(issuer: AdminIssuer, reply: Mapping[str, Any]) -> Unauthenticated:
    """Makes an error of the provider's own words, in its redirect or its token endpoint's reply.

    They go to the log and to somebody who is not signed in, so they become one short line, without
    the client's secret.
    """
    # The first two are RFC 6749's (4.1.2.1, 5.2). Okta has the others for an unknown client.
    parts = (reply.get(key) for key in ("error", "error_description", "errorCode", "errorSummary"))
    reason = ": ".join(part for part in parts if part and isinstance(part, str))
    if issuer.client_secret:
        reason = reason.replace(issuer.client_secret.get_secret_value(), "(the secret)")
    if len(reason) > _LONGEST_REASON:
        reason = f"{reason[:_LONGEST_REASON]}…"
    words = "".join(each if each.isprintable() else " " for each in reason).split()
    reason = " ".join(words).removesuffix(".") or "it gave no reason"
    return Unauthenticated(f"The identity provider refused: {reason}.")


async def _id_token(issuer: AdminIssuer, grant: dict[str, str]) -> str:
    """Asks the token endpoint for the ID token of a grant.

    A provider may hold a client to the one method of authentication that it was registered with,
    which discovery does not tell. So where it rejects the client, the next method is tried.
    """
    discovered = await _discover(issuer)
    url = _endpoint(discovered, "token_endpoint")
    rejections = []
    for credentials in _credentials(issuer, discovered):
        reply = await _ask("POST", url, data=grant | credentials.form, headers=credentials.headers)
        if isinstance(token := reply.get("id_token"), str):
            return token
        if "access_token" in reply:
            raise Unauthenticated(
                "The identity provider gave no ID token. Put openid in admin.oidc.scope."
            )
        if reply.get("error") != "invalid_client":
            raise refusal(issuer, reply)
        rejections.append(reply)
    raise refusal(issuer, rejections[0])


def _credentials(issuer: AdminIssuer, discovered: Mapping[str, Any]) -> Iterator[_Credentials]:
    """Yields the client's credentials in each form that the provider takes, the usual one first.

    A request may have only one (RFC 6749, 2.3), and Okta counts a `client_id` in the body as one.
    """
    client = issuer.client_id or ""
    if issuer.client_secret is None:
        yield _Credentials(form={"client_id": client}, headers={})
        return
    secret = issuer.client_secret.get_secret_value()
    listed = discovered.get("token_endpoint_auth_methods_supported")
    methods = listed if isinstance(listed, list) else []
    if "client_secret_basic" in methods or "client_secret_post" not in methods:
        # RFC 6749, 2.3.1: each part is form-encoded before the two are joined.
        pair = ":".join(quote(part, safe="") for part in (client, secret))
        basic = f"Basic {b64encode(pair.encode()).decode()}"
        yield _Credentials(form={}, headers={"Authorization": basic})
    if "client_secret_post" in methods:
        yield _Credentials(form={"client_id": client, "client_secret": secret}, headers={})


async def _discover(issuer: AdminIssuer) -> dict[str, Any]:
    return await _ask("GET", f"{issuer.issuer.rstrip('/')}/.well-known/openid-configuration")


def _endpoint(discovered: Mapping[str, Any], name: str) -> str:
    try:
        return trusted_url(str(discovered.get(name)))
    except ValueError as error:
        raise Unavailable(
            f"The identity provider names no usable {name}.", detail=str(error)
        ) from None


async def _ask(method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
            session.request(method, url, allow_redirects=False, **options) as reply,
        ):
            if reply.status >= 500:
                raise Unavailable(
                    f"The identity provider has failed, with HTTP status {reply.status}. "
                    "Try again, or use an admin token."
                )
            return dict(await reply.json(content_type=None))
    except (aiohttp.ClientError, TimeoutError, ValueError, TypeError) as error:
        message = "The identity provider cannot be reached. Try again, or use an admin token."
        raise Unavailable(message, detail=type(error).__name__) from None
