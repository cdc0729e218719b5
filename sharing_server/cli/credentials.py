"""Takes a recipient's secret from the command line, and hands out its profile."""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from sharing_server.access.profiles import (
    Profile,
    profile_text,
    write_profile,
)
from sharing_server.admin.credentials import require_strong
from sharing_server.cli.options import require_local_path
from sharing_server.cli.summaries import summary_of
from sharing_server.config.recipients import RecipientSettings
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError
from sharing_server.tokens.secrets import new_secret

F = TypeVar("F", bound=Callable[..., Any])


def issuing_options(command: F) -> F:
    """Adds --token-stdin and --profile-out to a command that issues a secret."""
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


def chosen_secret(from_stdin: bool) -> str:
    """Gives a new secret, or the one on standard input. A weak one is refused."""
    if not from_stdin:
        return new_secret()
    secret = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").strip()
    require_strong(secret)
    return secret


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


class Delivery:
    """Saves a new profile where --profile-out says, and then tells the operator of it."""

    def __init__(self, name: str, config: Path, out: str | None, *, may_replace: bool) -> None:
        path = (
            Path(require_local_path(out)) if out else config.parent / "profiles" / f"{name}.share"
        )
        self._name, self._may_replace = name, may_replace
        self.handout = Handout({}, None if out == "-" else path)

    def require_possible(self) -> None:
        """Refuses a path where the profile cannot be saved.

        Call it early for a secret that is in force before its profile is saved.
        """
        if (path := self.handout.path) is None:
            return
        if path.is_dir() or (path.exists() and not self._may_replace):
            raise ConfigError(f"{path} exists already; delete it, or use --profile-out")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()

    def __call__(self, profile: Profile) -> None:
        self.require_possible()
        self.handout = Handout(profile, self.handout.path)
        self.handout.save()

    def announce(self, saved: RecipientSettings, settings: Settings, as_json: bool) -> None:
        tables = (
            f"{share.name}.{schema.name}.{table.name}"
            for share in settings.shares
            if share.name in saved.shares
            for schema in share.schemas
            for table in schema.tables
        )
        example = next(tables, "SHARE.SCHEMA.TABLE")
        self.handout.announce(summary_of(self._name, saved), example, as_json)
        if not settings.public_url and settings.host == "localhost":
            click.echo(
                "\nThe profile names localhost. For outside recipients, set publicUrl.", err=True
            )
