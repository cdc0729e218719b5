"""A recipient's file: grants and the hashes of its secrets. See docs/recipients.md."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from sharing_server.config.document import Section, problem
from sharing_server.config.limits import OwnLimits
from sharing_server.config.push import PUSH_KEYS, DestinationSettings, WebhookSettings, push_name
from sharing_server.config.shares import Comment
from sharing_server.config.values import LocalPath, Networks, Texts, Values, format_version
from sharing_server.errors import ConfigError

RECIPIENT_VERSION = 1
DEFAULT = "default"
ANONYMOUS = "anonymous"

_SUFFIXES = (".yaml", ".yml")


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("must be the secret's SHA-256, in 64 hexadecimal digits")
    return text.lower()


def parse_moment(text: str) -> datetime:
    """Reads an ISO 8601 time, which is in UTC unless it says otherwise."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def utc_text(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def token_id(sha256: str) -> str:
    """Gives a secret's id for the audit log and listings: the start of its hash."""
    return sha256[:12]


Moment = Annotated[
    datetime, BeforeValidator(lambda value: parse_moment(str(value))), PlainSerializer(utc_text)
]


def _contract_end(value: object) -> datetime:
    try:
        if "-" in str(value):  # Or 20300131 would pass.
            return parse_moment(str(value)).astimezone(UTC).replace(microsecond=0)
    except (ValueError, OverflowError):
        pass
    raise ValueError("must be a day like 2030-01-31, or a time like 2030-01-31T18:00:00Z")


class WithContract(Section):
    """The keys of somebody whose access may have an end."""

    expires: (
        Annotated[datetime, BeforeValidator(_contract_end), PlainSerializer(utc_text)] | None
    ) = None
    """When all of its access ends. A day stands for its start, in UTC."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_an_empty_end(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("expires", "") is None:
            remedy = "remove it, or PATCH it with null, for access without end"
            raise problem(f'"expires" is empty; give it a day, or {remedy}', "expires")
        return data


def _by_push_name(entries: dict[str, Any]) -> dict[str, Any]:
    named = {push_name(name): entry for name, entry in entries.items()}
    if len(named) < len(entries):
        raise ValueError("a name is there twice (case does not count)")
    return named


_ByPushName = AfterValidator(_by_push_name)


class TokenSettings(Section):
    """The hash of one of a recipient's secrets, and how long it lasts."""

    sha256: Annotated[str, AfterValidator(_sha256)]
    type: Literal["bearer", "oauth"] = "bearer"
    created: Moment | None = None
    expires: Moment | None = None
    replaced: bool = False
    """Whether a newer one has cut it short. It may then not be rotated again."""

    def is_live(self) -> bool:
        return self.expires is None or datetime.now(UTC) < self.expires


class RecipientSettings(WithContract):
    """The content of a recipient's file."""

    version: Annotated[int, format_version(RECIPIENT_VERSION)]
    id: str = ""
    """An id that tells a recipient from an earlier one of the same name."""
    comment: Comment = ""
    contact: Annotated[str, Field(max_length=1000)] = ""
    """Whom to turn to there. Only admins see it."""
    shares: Texts = ()
    properties: dict[str, Values] = Field(default_factory=dict)
    allowed_ips: Networks | None = None
    limits: OwnLimits | None = None
    self_rotation: bool | None = None
    """Whether it may replace its own secret. Left out, the config's `selfRotation` decides."""
    tokens: tuple[TokenSettings, ...] = ()
    webhooks: Annotated[dict[str, WebhookSettings], _ByPushName] = Field(default_factory=dict)
    destinations: Annotated[dict[str, DestinationSettings], _ByPushName] = Field(
        default_factory=dict
    )

    def with_push_of(self, other: "RecipientSettings") -> "RecipientSettings":
        """Gives these settings with another's webhooks and destinations in place of their own."""
        if not (self.has_push or other.has_push):
            return self
        values = other.as_values()
        kept = {key: values[key] for key in PUSH_KEYS if values.get(key)}
        return self.from_stored(self.as_values(*PUSH_KEYS) | kept)

    @property
    def has_push(self) -> bool:
        return bool(self.webhooks or self.destinations)

    @property
    def stable_id(self) -> str:
        """The part of its id that a rotation without grace keeps."""
        return self.id.partition("~")[0]


class IssuedSecrets(Section):
    """What invitations and its own rotations have done to the secrets of a file's recipient.

    The database holds this, as a server never writes to the files.
    """

    recipient_id: str
    file_tokens: Texts
    """The hashes that the file had then."""
    tokens: tuple[TokenSettings, ...]
    ended: dict[str, Moment]
    """The end of each of the file's tokens that a newer secret has replaced."""


class RecipientsFolder(Section):
    """The one key of the config that says where the files are."""

    recipients_dir: LocalPath = Field(Path("recipients"), validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _ignore_the_rest(cls, data: Any) -> Any:
        return {"recipientsDir": data.get("recipientsDir")} if isinstance(data, dict) else data


def recipient_name(text: str) -> str:
    """Gives a recipient's name in lower case, and refuses an invalid or reserved one."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", text):
        raise ConfigError(
            f"{text!r} is no recipient name: use letters, digits, '.', '-' and '_', "
            "starting with a letter or digit",
            at=["name"],
        )
    if text.lower() in (DEFAULT, ANONYMOUS):
        raise ConfigError(
            f'"{text}" names a recipient of the config itself; choose another name', at=["name"]
        )
    return text.lower()


def recipient_files(folder: Path) -> list[Path]:
    """Lists the YAML files in a folder, except hidden ones, which editors and Kubernetes keep."""
    try:
        return sorted(
            path
            for path in folder.iterdir()
            if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
        )
    except FileNotFoundError:
        return []
