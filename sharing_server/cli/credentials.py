"""Issues a recipient's secret, and tells the operator how the recipient connects."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from sharing_server.access.profiles import (
    Profile,
    bearer_profile,
    oauth_profile,
    profile_text,
    utc_text,
    write_profile,
)
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import TokenSettings, parse_moment
from sharing_server.errors import ConfigError
from sharing_server.tokens.secrets import new_secret, secret_hash

F = TypeVar("F", bound=Callable[..., Any])

USUAL_LIFETIME = "90d"

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SHORTEST_TOKEN = 20


def issuing_options(command: F) -> F:
    for option in (
        click.option("--token-stdin", is_flag=True, help="Take the secret from standard input."),
        click.option(
            "--profile-out",
            metavar="FILE",
            help="Where the profile goes; - for standard output. [default: profiles/NAME.share]",
        ),
    ):
        command = option(command)
    return command


def duration(text: str) -> timedelta:
    if text == "0":
        return timedelta()
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhdw])", text.strip().lower())):
        raise ConfigError(f"{text!r} is not a length of time like 90d, 12h or 30m")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def expiry(text: str) -> datetime | None:
    if text.lower() == "never":
        return None
    try:
        moment = parse_moment(text) if "-" in text else now() + duration(text)
    except (ValueError, ConfigError):
        raise ConfigError(
            f"--expires {text}: use a length like 90d, a date like 2030-01-31, or never"
        ) from None
    if moment <= now():
        raise ConfigError(f"--expires {text} is not in the future")
    return moment


def renewed_expiry(last: TokenSettings | None) -> datetime | None:
    """As far away as the last token's was when it was made."""
    if last and last.expires is None:
        return None
    if last and last.expires and last.created and last.created < last.expires:
        return now() + (last.expires - last.created)
    return expiry(USUAL_LIFETIME)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def chosen_secret(from_stdin: bool) -> str:
    if not from_stdin:
        return new_secret()
    secret = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").strip()
    # Its hash is unsalted and may go into git, so it has to be beyond guessing.
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", secret):
        raise ConfigError(
            f"the token needs {_SHORTEST_TOKEN} or more ASCII characters, and no spaces"
        )
    return secret


@dataclass(frozen=True)
class Credential:
    recipient: str
    secret: str
    type: str
    expires: datetime | None

    def require_unused(self, files: ConfigFiles) -> None:
        digest = secret_hash(self.secret)
        default = files.settings.authorization
        if default and default.bearer_token.get_secret_value() == self.secret:
            raise ConfigError("that is authorization.bearerToken; remove it from the config first")
        for name, recipient in files.recipients.items():
            if any(token.sha256 == digest for token in recipient.tokens):
                raise ConfigError(f"{name} has that token already; use a new one")

    def entry(self) -> dict[str, str]:
        """What the recipient's file keeps of it."""
        entry = {"sha256": secret_hash(self.secret), "type": self.type, "created": utc_text(now())}
        return entry | {"expires": utc_text(self.expires)} if self.expires else entry

    def profile(self, endpoint: str) -> Profile:
        if self.type == "oauth":
            return oauth_profile(endpoint, self.recipient, self.secret)
        return bearer_profile(endpoint, self.secret, self.expires)


@dataclass(frozen=True)
class Handout:
    """A profile, and the file that it goes to; None for standard output."""

    profile: Profile
    path: Path | None

    def save(self) -> None:
        if self.path:
            write_profile(self.path, self.profile)

    def announce(self, summary: dict[str, Any], table: str, as_json: bool) -> None:
        if as_json:
            where = {"profilePath": str(self.path)} if self.path else {"profile": self.profile}
            click.echo(json.dumps(summary | where, indent=2))
        elif self.path is None:
            click.echo(profile_text(self.profile), nl=False)
        else:
            url = f"{self.path.name}#{table}"
            click.echo(
                f"Wrote {self.path}, the only copy of the secret. Send it to {summary['name']} "
                f"over a safe channel.\nIt connects to {self.profile['endpoint']}, and expires "
                f"{summary['tokens'][-1]['expires'] or 'never'}.\n\n"
                f"Python: delta_sharing.load_as_pandas({url!r})\n"
                f"Spark:  spark.read.format('deltaSharing').load({url!r})"
            )
