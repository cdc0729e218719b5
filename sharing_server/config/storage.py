"""The `storage` and `catalogs` sections: how to reach what the environment does not describe."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.values import STORE_KINDS, OneOrMany, Secret, StoreText, WebUrl

OPTIONS = {
    "s3": (
        *("access_key_id", "secret_access_key", "session_token", "profile", "region"),
        *("directory_role_arn", "sts_endpoint", "addressing_style", "requester_pays"),
    ),
    "azure": ("account_name", "account_key", "tenant_id", "client_id", "client_secret"),
    "gcs": ("service_account_key",),
}
_CHOICES = {"addressing_style": ("virtual", "path"), "requester_pays": ("true", "false")}
_NEEDED_BESIDE = {
    "access_key_id": ("secret_access_key",),
    "secret_access_key": ("access_key_id",),
    "client_secret": ("tenant_id", "client_id"),
}


class StorageSettings(Section):
    """One entry of `storage`: how to reach the locations under a prefix."""

    prefix: StoreText
    endpoint: WebUrl | None = None
    public_endpoint: WebUrl | None = None
    proxy: bool = False
    options: dict[str, Secret] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        kind = STORE_KINDS.get(self.prefix.partition("://")[0].lower())
        known = OPTIONS[kind] if kind else ()
        for key in self.options:
            if key not in known:
                names = ", ".join(known) or "none, for a folder"
                raise problem(f'unknown option "{key}"; known: {names}', "options", key)
            if key in _CHOICES and self.choice(key) not in _CHOICES[key]:
                raise problem(f"{key} must be {' or '.join(_CHOICES[key])}", "options", key)
            for other in _NEEDED_BESIDE.get(key, ()):
                if other not in self.options:
                    raise problem(f"give both {key} and {other}, or neither", "options", key)
        return self

    def choice(self, key: str) -> str | None:
        """Gives an option that is one of a few words, in any case."""
        return (self.option(key) or "").lower() or None

    def option(self, key: str) -> str | None:
        return self.options[key].get_secret_value() if key in self.options else None


class CatalogOAuth(Section):
    """OAuth client credentials, for a catalog whose tokens expire."""

    token_endpoint: WebUrl
    client_id: Secret
    client_secret: Secret
    scope: str = "all-apis"


class CatalogSettings(Section):
    """One entry of `catalogs`."""

    name: str = Field(pattern=r"^[A-Za-z0-9._-]+$")
    url: WebUrl
    token: Secret | None = None
    oauth: CatalogOAuth | None = None
    allowed_locations: Annotated[tuple[StoreText, ...], OneOrMany] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token and self.oauth:
            raise problem("give a catalog either token or oauth", "oauth")
        return self
