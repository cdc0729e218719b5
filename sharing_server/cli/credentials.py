"""Takes a recipient's secret from the command line, and hands out its profile."""

import json
import sys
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
from sharing_server.tokens.secrets import new_secret

F = TypeVar("F", bound=Callable[..., Any])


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


def chosen_secret(from_stdin: bool) -> str:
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
