"""The `storage` and `catalogs` sections: how to reach what the environment does not describe."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self
from urllib.parse import quote, quote_plus, unquote

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.values import (
    STORE_KINDS,
    OneOrMany,
    Secret,
    StoreText,
    WebUrl,
    is_url,
    secret_text,
)

OPTIONS = {
    "s3": (
        *("access_key_id", "secret_access_key", "session_token", "profile", "region"),
        *("directory_role_arn", "sts_endpoint", "addressing_style", "requester_pays"),
    ),
    "azure": ("account_name", "account_key", "tenant_id", "client_id", "client_secret"),
    "gcs": ("service_account_key",),
}
_NAMING_A_CATALOG = ("type", "uri", "py-catalog-impl")
_PUBLIC_PROPERTY = re.compile(r"(^|[.-])(type|name|warehouse|region|impl|enabled)$")
_SHORTEST_SECRET = 4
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


def _iceberg_value(value: Any, info: ValidationInfo) -> Any:
    """Reads a property as a secret, or as a mapping of them, such as `auth` and `ssl` are."""
    if isinstance(value, dict):
        # Within a mapping PyIceberg takes values as they are, as in `ssl: {cabundle: false}`.
        return {
            str(key): _iceberg_value(inner, info) if isinstance(inner, str | dict) else inner
            for key, inner in value.items()
        }
    if not isinstance(value, str | int | float):
        raise ValueError("must be a text, a number, true or false")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return SecretStr(text and secret_text(text, info))


IcebergProperties = dict[str, Annotated[Any, AfterValidator(_iceberg_value)]]


class CatalogSettings(Section):
    """One entry of `catalogs`."""

    name: str = Field(pattern=r"^[A-Za-z0-9._-]+$")
    url: WebUrl | None = None
    """The address of a Unity Catalog."""
    iceberg: IcebergProperties | None = None
    """PyIceberg's properties for an Iceberg catalog."""
    token: Secret | None = None
    oauth: CatalogOAuth | None = None
    allowed_locations: Annotated[tuple[StoreText, ...], OneOrMany] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token and self.oauth:
            raise problem("give a catalog either token or oauth", "oauth")
        if (self.url is None) == (self.iceberg is None):
            raise problem("give a catalog either url, for Unity Catalog, or iceberg")
        if self.iceberg is not None and (self.token or self.oauth):
            key = "token" if self.token else "oauth"
            raise problem("an Iceberg catalog's token or credential goes under iceberg", key)
        if self.iceberg is not None and self.iceberg.keys().isdisjoint(_NAMING_A_CATALOG):
            raise problem("iceberg needs a type, such as rest, sql, glue or hive", "iceberg")
        return self

    @property
    def iceberg_properties(self) -> dict[str, Any]:
        """The properties with their secrets revealed, for PyIceberg alone."""
        return {key: _revealed(value) for key, value in (self.iceberg or {}).items()}

    @property
    def iceberg_storage(self) -> list[StorageSettings]:
        """The properties for S3 and Azure, as entries for the buckets that `storage` lacks."""
        given, entries = self.iceberg or {}, []
        for scheme, prefix in (("s3", "s3."), ("az", "adls.")):
            names = {key: prefix + key.replace("_", "-") for key in OPTIONS[STORE_KINDS[scheme]]}
            options = {key: given[name] for key, name in names.items() if name in given}
            endpoint = self.iceberg_properties.get(f"{prefix}endpoint")
            entries.append(
                StorageSettings.model_construct(
                    prefix=f"{scheme}://",
                    endpoint=endpoint and endpoint.rstrip("/"),
                    options=options,
                )
            )
        return entries

    def without_secrets(self, text: str) -> str:
        """Blanks out of a library's message all that the properties may hold of a secret."""
        for secret in sorted(_secrets_in(self.iceberg_properties), key=len, reverse=True):
            text = text.replace(secret, "***")
        return re.sub(r"(?i)\b(bearer|basic) [\w.~+/=-]{8,}", r"\1 ***", text)


def _revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _revealed(inner) for key, inner in value.items()}
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def _secrets_in(properties: Mapping[str, Any]) -> Iterator[str]:
    for key, value in properties.items():
        if isinstance(value, dict):
            yield from _secrets_in(value)
        elif isinstance(value, str) and not _PUBLIC_PROPERTY.search(key):
            # A URL's password and query, and both halves of `credential`, also show up alone.
            parts = re.findall(r"://[^:/]*:(.+)@", value) + re.findall(r"[?&][^=]+=([^&]+)", value)
            if not is_url(value):
                parts += [value, *re.split(r"[: ]", value)]
            for part in (part for part in parts if len(part) >= _SHORTEST_SECRET):
                yield from {part, unquote(part), quote(part, safe=""), quote_plus(part)}
