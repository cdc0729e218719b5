"""OpenID Connect's authorization code flow with PKCE, by which a browser signs an admin in."""

import secrets
from base64 import b64encode, urlsafe_b64encode
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from sharing_server.access.admins import Admin, Admins
from sharing_server.access.jwts import invalid_token
from sharing_server.config.admin import AdminIssuer
from sharing_server.config.issuers import trusted_url
from sharing_server.errors import Unauthenticated, Unavailable

_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(frozen=True)
class Attempt:
    """What a browser keeps between leaving for the identity provider and coming back."""

    state: str = field(default_factory=secrets.token_urlsafe)
    nonce: str = field(default_factory=secrets.token_urlsafe)
    verifier: str = field(default_factory=secrets.token_urlsafe)


async def authorization_url(issuer: AdminIssuer, attempt: Attempt, redirect_uri: str) -> str:
    challenge = urlsafe_b64encode(sha256(attempt.verifier.encode()).digest()).decode().rstrip("=")
    url = URL(await _endpoint(issuer, "authorization_endpoint")).update_query(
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
    client = issuer.client_id or ""
    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
    form |= {"code_verifier": attempt.verifier, "client_id": client}
    headers = {}
    if secret := issuer.client_secret:
        pair = ":".join(quote(part, safe="") for part in (client, secret.get_secret_value()))
        headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    reply = await _ask(
        "POST", await _endpoint(issuer, "token_endpoint"), data=form, headers=headers
    )
    if not isinstance(token := reply.get("id_token"), str):
        raise Unauthenticated(f"The identity provider gave no ID token: {reply.get('error')}.")
    claims = await admins.verified(token, client)
    if claims.get("nonce") != attempt.nonce:
        raise invalid_token("it is from another attempt to sign in")
    return admins.of_claims(claims)


async def _endpoint(issuer: AdminIssuer, name: str) -> str:
    found = await _ask("GET", f"{issuer.issuer.rstrip('/')}/.well-known/openid-configuration")
    try:
        return trusted_url(str(found.get(name)))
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
            return dict(await reply.json(content_type=None))
    except (aiohttp.ClientError, TimeoutError, ValueError, TypeError) as error:
        message = "The identity provider cannot be reached. Try again, or use an admin token."
        raise Unavailable(message, detail=type(error).__name__) from None
