"""Recipients that have no file: an identity provider's token says who they are."""

import json
from collections.abc import Mapping
from dataclasses import replace

from sharing_server.access.claims import Claims, claim_named, claim_texts
from sharing_server.access.jwts import end_of, invalid_token, is_for, verified_claims
from sharing_server.access.key_sets import KeySet
from sharing_server.access.recipient import Recipient, granted
from sharing_server.config.issuers import IssuerSettings
from sharing_server.delta.schema.values import parse_value
from sharing_server.errors import Unauthenticated
from sharing_server.shares.share import Share


class Issuer:
    """An identity provider that is trusted to name recipients and their properties."""

    def __init__(self, settings: IssuerSettings, shares: Mapping[str, Share], keys: KeySet) -> None:
        self.settings = settings
        self.keys = keys
        self.shares = shares
        """The shares that the issuer is granted. A token's `sharesClaim` may narrow them."""

    def is_meant_by(self, unverified: Claims) -> bool:
        """Whether a token's claims name this issuer and its audience."""
        settings = self.settings
        return is_for(unverified, settings.issuer, settings.audience, settings.audience_claim)

    async def authenticate(self, token: str, key_id: object) -> Recipient:
        settings = self.settings
        claims = await verified_claims(
            token, key_id, self.keys, settings.issuer, settings.algorithms
        )
        if not self.is_meant_by(claims):
            raise invalid_token("it is meant for another audience")
        return replace(self.recipient(claims), expires=end_of(claims))

    def recipient(self, claims: Claims) -> Recipient:
        """Gives the recipient that verified claims name, and refuses one that is not admitted."""
        settings = self.settings
        used = (settings.recipient_claim, settings.shares_claim, *settings.property_claims.values())
        texts = {claim: claim_texts(claim_named(claims, claim)) for claim in used if claim}
        if len(texts[settings.recipient_claim]) != 1:
            raise Unauthenticated(f'The token needs one value for "{settings.recipient_claim}".')
        (subject,) = texts[settings.recipient_claim]
        name = f"{settings.name}:{subject}"
        properties = {key: texts[claim] for key, claim in settings.property_claims.items()}

        if settings.allow is not None and subject not in settings.allow:
            raise Unauthenticated("The provider has not admitted you.", recipient=name)
        for claim, accepted in settings.require_claims.items():
            found = set(accepted).intersection(_required_values(claim, claim_named(claims, claim)))
            if not found:
                message = f'The token lacks the value of "{claim}" that the provider requires.'
                raise Unauthenticated(message, recipient=name)
            # File URLs carry the claims, and are checked against them again.
            texts[claim] = texts.get(claim) or sorted(found)
        if subject in settings.deny or any(
            set(map(_loosely, denied)).intersection(map(_loosely, properties[key]))
            for key, denied in settings.deny_properties.items()
        ):
            raise Unauthenticated("The provider has ended your access.", recipient=name)
        shares = self.shares
        if settings.shares_claim:
            shares = granted(shares, " ".join(texts[settings.shares_claim]).split())
        said = json.dumps(texts, sort_keys=True, separators=(",", ":"))
        return Recipient(
            name,
            shares,
            properties,
            settings.allowed_ips,
            settings.issuer,
            said,
            contract_ends=settings.expires,
        )


def _required_values(name: str, claim: object) -> list[str]:
    """Gives a claim's values, to compare with those that the provider requires.

    A truth value counts too, as of `email_verified`, and so does each scope of a list between
    spaces.
    """
    if isinstance(claim, bool):
        return [json.dumps(claim)]
    return " ".join(claim_texts(claim)).split() if name in ("scope", "scp") else claim_texts(claim)


def _loosely(text: str) -> object:
    """Gives a value in a form in which 02 equals 2, as for a filter on an integer column."""
    try:
        return parse_value(text, "decimal")
    except ValueError:
        return text
