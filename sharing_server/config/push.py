"""A recipient's webhooks and destinations, and the `outbound` section. See docs/push.md.

No secret is here in the clear, so these settings can go into the database and the ledger. One is
either encrypted, or a reference that is looked up when it is used.
"""

import os
import re
from datetime import timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from sharing_server.config.document import Document, Origin, Section, problem
from sharing_server.config.values import STORE_KINDS, Duration, Networks, Texts, local_path

PushKind = Literal["webhook", "destination"]
DeliveryFormat = Literal["delta", "iceberg", "parquet", "csv"]

ENCRYPTED_PREFIX = "dse1_"
REFERENCE = re.compile(r"\$\{(env|file):(.+)\}")
IMPORTABLE_PREFIX = "SHARING_PUSH_"
"""How the names of the environment variables start that an import may refer to."""
PUSH_KEYS = ("webhooks", "destinations")
MOST_OF_A_KIND = 100
HIDDEN = "(hidden)"
"""What replies and the trail show in the place of a secret."""

_CREDENTIALS = {
    "s3": (("access_key_id", "secret_access_key"), ("role_arn",)),
    "azure": (("account_key",), ("sas_token",), ("tenant_id", "client_id", "client_secret")),
    "gcs": (("service_account_key",),),
}
"""The ways to sign in to each kind of store. A destination has exactly one."""
_OTHER_OPTIONS = {
    "s3": ("session_token", "region", "addressing_style"),
    "azure": ("account_name",),
    "gcs": (),
}
PLAIN_OPTIONS = {
    "region": r"[A-Za-z0-9_-]{1,64}",
    "addressing_style": r"(?i:virtual|path)",
    "role_arn": r"arn:[a-z-]+:iam::\d{12}:role/[\w+=,.@/-]{1,512}",
    "account_name": r"[a-z0-9]{3,24}",
    "tenant_id": r"[A-Za-z0-9][A-Za-z0-9.-]{0,254}",
    "client_id": r"[\w.-]{1,255}",
}
"""The options that are no secret, each with the form of its values."""
_BUCKET = r"[A-Za-z0-9][\w.-]{0,254}"
_CONTAINER = r"[A-Za-z0-9][\w-]{0,62}(@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+)?"


class Outbound(Section):
    """The `outbound` section."""

    allowed_networks: Networks = ()
    """The private and loopback addresses that webhooks and destinations may reach."""


def push_name(text: str) -> str:
    """Gives the name of a webhook or a destination in lower case, or raises ValueError."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", text):
        raise ValueError(f"{text[:100]!r} is no name: use letters, digits, '.', '-' and '_'")
    return text.lower()


def _url(text: str) -> str:
    """Validates a URL, and never repeats it, as it may hold a password."""
    text = text.strip()
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!#-\[\]-~]{1,2000}", text):
        raise ValueError("must be a URL like https://example.com/hook, of 2,000 characters at most")
    if "${" in text:
        raise ValueError("must be written out, as no ${…} is filled in here")
    if not parts.hostname or parts.port == 0 or "@" in parts.netloc or "#" in text:
        raise ValueError("must have a host, and neither a user, a password nor a #")
    return text


def _endpoint(text: str) -> str:
    if "?" in _url(text):
        raise ValueError("must have nothing after its path")
    return text.strip().rstrip("/")


def _location(text: str) -> str:
    scheme, _, rest = text.strip().rstrip("/").partition("://")
    bucket, *folders = rest.split("/")
    kind = STORE_KINDS.get(scheme.lower())
    if not kind or not re.fullmatch(_CONTAINER if kind == "azure" else _BUCKET, bucket, re.ASCII):
        raise ValueError("must be a URL in S3, Azure or Google storage, like s3://bucket/folder")
    is_odd = re.search(r"[\x00-\x1f\x7f\\*?#$\ud800-\udfff]", rest) or len(rest) > 500
    if is_odd or {"", ".", ".."} & {*folders}:
        raise ValueError("must have plain folder names, and 500 characters at most")
    return f"{scheme.lower()}://{rest}"


def _table_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("is empty; name some tables, or leave it out for all")
    for name in names:
        if not re.fullmatch(r"[^\s/*]+\.[^\s/.*]+\.([^\s/.*]+|\*)", name):
            raise ValueError(f"{name[:200]!r} must be like share.schema.table, or share.schema.*")
    return names


def _kept_elsewhere(text: str, info: ValidationInfo) -> str:
    """Validates a secret. A reference to a file gets an absolute path."""
    text = text.strip()
    if found := REFERENCE.fullmatch(text):
        assert isinstance(info.context, Origin)
        is_relative = found[1] == "file" and not os.path.isabs(found[2])
        return f"${{file:{local_path(found[2], info)}}}" if is_relative else text
    if not text.startswith(ENCRYPTED_PREFIX):
        raise ValueError("no secret belongs in this file; write ${env:NAME} or ${file:PATH}")
    return text


class PushSettings(Section):
    """What a webhook and a destination have in common."""

    id: str = ""
    """An id that tells it from an earlier one of the same name."""
    tables: Annotated[Texts, AfterValidator(_table_names)] | None = None
    """Full names of tables, or share.schema.* for a schema's. Left out, all that are granted."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_empty_tables(cls, data: object) -> object:
        if isinstance(data, dict) and data.get("tables", ()) is None:
            raise problem('"tables" is empty; name some tables, or remove it for all', "tables")
        return data

    @property
    def place(self) -> str:
        """Where it sends to, in words that hold no secret."""
        raise NotImplementedError

    @property
    def secrets(self) -> dict[str, str]:
        """Its secrets by their keys, each encrypted or a reference."""
        raise NotImplementedError

    def shown(self) -> Document:
        """Gives its keys without any secret, encrypted or not."""
        return without_secrets(self.as_values("id"))

    def covers(self, table: str) -> bool:
        """Whether `tables` takes in a table, which is given by its full name."""
        wanted = {table.lower(), f"{table.lower().rpartition('.')[0]}.*"}
        return self.tables is None or any(name.lower() in wanted for name in self.tables)


class WebhookSettings(PushSettings):
    """A URL that is called when a recipient's rows have changed."""

    url: Annotated[str, AfterValidator(_url)]
    secret: Annotated[str, AfterValidator(_kept_elsewhere)]

    @property
    def place(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"

    @property
    def secrets(self) -> dict[str, str]:
        return {"secret": self.secret}


class DestinationSettings(PushSettings):
    """A place in a recipient's own storage to which its tables are delivered."""

    location: Annotated[str, AfterValidator(_location)]
    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    options: dict[str, str] = Field(default_factory=dict)
    """The destination's own credentials, and how to address its store."""
    format: DeliveryFormat = "delta"
    every: Duration = Field(default_factory=lambda: timedelta(minutes=1))
    """The least time between two deliveries. 1m if left out."""

    @property
    def store_kind(self) -> str:
        return STORE_KINDS[self.location.partition("://")[0]]

    @property
    def place(self) -> str:
        return f"{self.location} at {self.endpoint}" if self.endpoint else self.location

    @property
    def secrets(self) -> dict[str, str]:
        return {key: value for key, value in self.options.items() if key not in PLAIN_OPTIONS}

    @model_validator(mode="after")
    def _check_options(self, info: ValidationInfo) -> Self:
        ways = _CREDENTIALS[self.store_kind]
        known = [*(key for way in ways for key in way), *_OTHER_OPTIONS[self.store_kind]]
        for key, value in self.options.items():
            if key not in known:
                raise problem(f'unknown option "{key}"; known: {", ".join(known)}', "options", key)
            if key in PLAIN_OPTIONS and not re.fullmatch(PLAIN_OPTIONS[key], value, re.ASCII):
                raise problem(f"{key}: {value[:100]!r} is not valid", "options", key)
            if key not in PLAIN_OPTIONS and (key != "access_key_id" or "${" in value):
                try:
                    self.options[key] = _kept_elsewhere(value, info)
                except ValueError as error:
                    raise problem(f"{key}: {error}", "options", key) from None
        given = [way for way in ways if self.options.keys() & way]
        if len(given) != 1 or not self.options.keys() >= {*given[0]}:
            choices = "; or ".join(" and ".join(way) for way in ways)
            raise problem(f"options: a destination needs its own {choices}", "options")
        names_account = "@" in self.location.split("/")[2] or "account_name" in self.options
        if self.store_kind == "azure" and not names_account:
            raise problem("name the account: container@account.dfs.core.windows.net", "location")
        return self


def without_secrets(values: Document) -> Document:
    """Gives the keys of a webhook or a destination as they may be shown."""
    shown = {key: value for key, value in values.items() if key != "secret"}
    if "?" in shown.get("url", ""):  # Many receivers take a key there.
        shown["url"] = f"{shown['url'].partition('?')[0]}?{HIDDEN}"
    if options := shown.get("options"):
        shown["options"] = {k: v if k in PLAIN_OPTIONS else HIDDEN for k, v in options.items()}
    return shown
