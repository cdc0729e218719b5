"""The `admin`, `portal` and `database` keys. See docs/administration.md."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.issuers import Algorithm, TrustedUrl
from sharing_server.config.values import (
    UNREAD_SECRET,
    AllowedText,
    OneOrMany,
    Secret,
    Texts,
    WatchedPath,
    WebUrl,
    local_path,
    require_distinct,
)

Role = Literal["admin", "viewer"]

SQLITE = "sqlite:///"
LOGO_TYPES = {
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
}
_POSTGRESQL = ("postgresql://", "postgres://", "postgresql+psycopg://")


def _database_url(secret: SecretStr, info: ValidationInfo) -> SecretStr:
    url = secret.get_secret_value()
    if url.startswith(SQLITE) and url != SQLITE:
        return SecretStr(f"{SQLITE}{local_path(url.removeprefix(SQLITE), info)}")
    if not url.startswith((*_POSTGRESQL, UNREAD_SECRET)):
        raise ValueError("must be like postgresql://user@host/name or sqlite:///file")
    return secret


DatabaseUrl = Annotated[Secret, AfterValidator(_database_url)]


class AdminToken(Section):
    """One entry of `admin.tokens`."""

    name: str = Field(pattern=r"^[A-Za-z0-9._@-]{1,100}$")
    token: Secret
    role: Role


class AdminIssuer(Section):
    """`admin.oidc`: the identity provider whose tokens stand for admins."""

    issuer: TrustedUrl
    audience: str = Field(min_length=1)
    jwks_url: TrustedUrl | None = None
    algorithms: Annotated[tuple[Algorithm, ...], OneOrMany] = ("RS256",)
    name_claim: str = "sub"
    role_claim: str = "groups"
    admins: Texts = ()
    viewers: Texts = ()
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str = "openid profile email"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.admins or self.viewers):
            raise problem(f'list under admins or viewers the values of "{self.role_claim}"')
        return self


class AdminSettings(Section):
    """The `admin` section."""

    port: int | None = Field(default=None, ge=0, le=65535)
    listen: str = "127.0.0.1"
    public_url: WebUrl | None = None
    tokens: tuple[AdminToken, ...] = ()
    oidc: AdminIssuer | None = None
    allowed_locations: Annotated[tuple[AllowedText, ...], OneOrMany] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((each.name for each in self.tokens), "tokens")
        secrets = [each.token.get_secret_value() for each in self.tokens]
        for index, secret in enumerate(secrets):
            if secret != UNREAD_SECRET and secret in secrets[:index]:
                raise problem("two admins have the same token; give each its own", "tokens", index)
        return self


class PortalSettings(Section):
    """The `portal` section: the pages that recipients see."""

    enabled: bool = True
    name: str = Field(default="", max_length=100)
    logo: WatchedPath | None = None
    profile_file: str = Field(default="default.share", pattern=r"^[\w.-]{1,100}$")
    """The name of the file in which `authorization.bearerToken` is handed out."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.logo and self.logo.suffix.lower() not in LOGO_TYPES:
            raise problem(f"the logo's name must end in one of {', '.join(LOGO_TYPES)}", "logo")
        return self
