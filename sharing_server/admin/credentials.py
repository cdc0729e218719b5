"""A recipient's new secret: how long it lasts, what is stored of it, and its profile."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sharing_server.access.profiles import Profile, bearer_profile, oauth_profile, with_doors
from sharing_server.config.recipients import TokenSettings, parse_moment, utc_text
from sharing_server.config.settings import Settings
from sharing_server.config.values import parse_duration
from sharing_server.errors import ConfigError
from sharing_server.tokens.secrets import secret_hash

USUAL_LIFETIME = "90d"
_SHORTEST_TOKEN = 20
_LONGEST_LIFETIME = timedelta(days=365_000)


def duration(text: str) -> timedelta:
    try:
        return timedelta() if text == "0" else parse_duration(text)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def expiry(text: str, key: str = "--expires") -> datetime | None:
    """Parses a length, a date or "never" into a moment in the future, or None.

    `key` is the flag or the key that the text came under.
    """
    if text.lower() == "never":
        return None
    try:
        moment = parse_moment(text).astimezone(UTC) if "-" in text else now() + duration(text)
    except (ValueError, OverflowError, ConfigError):
        raise ConfigError(
            f"{key} {text}: use a length like 90d, a date like 2030-01-31, or never", at=[key]
        ) from None
    if moment <= now():
        raise ConfigError(f"{key} {text} is not in the future", at=[key])
    return moment


def renewed_expiry(last: TokenSettings | None) -> datetime | None:
    """Gives a new token's expiry, as far away as the last token's was when it was made.

    A token that was replaced has been cut short, and no longer tells.
    """
    if last and last.expires is None:
        return None
    if last and last.expires and not last.replaced and last.created and last.created < last.expires:
        return now() + min(last.expires - last.created, _LONGEST_LIFETIME)
    return expiry(USUAL_LIFETIME)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def require_strong(secret: str) -> None:
    """Refuses a guessable secret, as its hash is unsalted and may go into git."""
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", secret):
        raise ConfigError(
            f"the token needs {_SHORTEST_TOKEN} or more ASCII characters, and no spaces"
        )


@dataclass(frozen=True)
class Credential:
    """A bearer token or OAuth client secret, at the one moment when the server knows it."""

    recipient: str
    secret: str
    type: str
    expires: datetime | None

    def token(self) -> TokenSettings:
        """Gives what is stored of the credential, which is never the secret."""
        entry = {"sha256": secret_hash(self.secret), "type": self.type, "created": utc_text(now())}
        ends = {"expires": utc_text(self.expires)} if self.expires else {}
        return TokenSettings.from_values(entry | ends, None)

    def profile(self, endpoint: str) -> Profile:
        if self.type == "oauth":
            return oauth_profile(endpoint, self.recipient, self.secret)
        return bearer_profile(endpoint, self.secret, self.expires)

    def full_profile(self, settings: Settings, endpoint: str | None = None) -> Profile:
        """Gives the profile with the other doors' endpoints."""
        return with_doors(self.profile(endpoint or settings.public_endpoint), settings.doors)
