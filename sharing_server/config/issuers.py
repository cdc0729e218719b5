"""The `oidc` section: identity providers whose tokens stand for recipients."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from sharing_server.config.document import problem
from sharing_server.config.recipients import WithContract
from sharing_server.config.values import Networks, OneOrMany, Texts

# No shared-secret algorithms: with one, whoever has the public key could sign.
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


def trusted_url(url: str) -> str:
    """Refuses plain HTTP beyond loopback, as keys fetched in the clear could be anybody's."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        is_local = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        is_local = False
    if not (host and (parts.scheme == "https" or (parts.scheme == "http" and is_local))):
        raise ValueError(f"{url!r} must be an https:// URL")
    return url


TrustedUrl = Annotated[str, AfterValidator(trusted_url)]


class IssuerSettings(WithContract):
    """One entry of `oidc`."""

    name: str = Field(pattern=r"^[A-Za-z0-9._-]+$")
    issuer: TrustedUrl
    audience: str = Field(min_length=1)
    audience_claim: str = Field("aud", min_length=1)
    jwks_url: TrustedUrl | None = None
    algorithms: Annotated[tuple[Algorithm, ...], OneOrMany] = ("RS256",)
    recipient_claim: str = "sub"
    shares: Texts
    shares_claim: str | None = None
    property_claims: dict[str, str] = Field(default_factory=dict)
    allow: Texts | None = None
    require_claims: dict[str, Annotated[Texts, Field(min_length=1)]] = Field(default_factory=dict)
    deny: Texts = ()
    deny_properties: dict[str, Texts] = Field(default_factory=dict)
    allowed_ips: Networks | None = None

    @property
    def holder(self) -> str:
        """The name for all of its recipients, as holders of its shares."""
        return f"everybody from {self.name}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in self.deny_properties.keys() - self.property_claims.keys():
            raise problem(f'"{key}" is not among the propertyClaims', "denyProperties", key)
        return self
