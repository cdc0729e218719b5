"""Verifies an identity provider's tokens, for recipients and for admins alike."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import jwt

from sharing_server.access.claims import Claims, claim_named, claim_texts
from sharing_server.access.key_sets import KeySet
from sharing_server.errors import Unauthenticated

_END_OF_TIME = 2**32 - 1
_CLOCK_SLACK_SECONDS = 30


def unverified_parts(token: str) -> dict[str, Any] | None:
    """Gives a token's `header` and `payload`, unverified, or None if it is no JWT."""
    try:
        return jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, UnicodeError, RecursionError):
        return None


def is_for(claims: Claims, issuer: str, audience: str, audience_claim: str = "aud") -> bool:
    """Whether a token's claims name an issuer and an audience."""
    if claims.get("iss") != issuer:
        return False
    return audience in claim_texts(claim_named(claims, audience_claim))


async def verified_claims(
    token: str, key_id: object, keys: KeySet, issuer: str, algorithms: Sequence[str]
) -> Claims:
    """Gives a token's claims, after checking its signature, issuer and times but not audience."""
    fault = "no key of the issuer signed it"
    for key in await keys.find(key_id):
        try:
            return jwt.decode(
                token,
                key.key,
                algorithms,
                {"require": ["exp"], "verify_sub": False, "verify_aud": False},
                issuer=issuer,
                leeway=_CLOCK_SLACK_SECONDS,
            )
        except (jwt.PyJWTError, TypeError) as error:  # TypeError: a key of another kind.
            fault = str(error)
    raise invalid_token(fault)


def invalid_token(fault: str) -> Unauthenticated:
    return Unauthenticated(f"The identity provider's token is not valid: {fault}.")


def end_of(claims: Claims) -> datetime:
    """Gives the time at which a token expires."""
    return datetime.fromtimestamp(min(int(claims["exp"]), _END_OF_TIME), UTC)
