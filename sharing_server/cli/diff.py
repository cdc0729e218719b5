"""The command `sharing-server diff`, which compares the access that two configs give."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.diff import consequences_between
from sharing_server.admin.plain_values import json_text
from sharing_server.cli.options import json_option, require_local_path
from sharing_server.cli.summaries import printable
from sharing_server.errors import ConfigError

_LIFTED, _TROUBLE = 1, 2
_COLOURS = {"lifted": "red", "ended": "yellow", "restarted": "yellow"}


@click.command()
@click.argument("old")
@click.argument("new")
@json_option
def diff(old: str, new: str, as_json: bool) -> None:
    """Say who gains and loses what between two configs, with their recipients' files.

    It exits 1 if a restriction is lifted, and 2 if a file cannot be read.
    """
    try:
        consequences = consequences_between(
            Path(require_local_path(old)), Path(require_local_path(new))
        )
    except ConfigError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(_TROUBLE)
    if as_json:
        click.echo(json_text(consequences))
    else:
        print_consequences(consequences, "nobody in these files")
    if any(each.kind == "lifted" for each in consequences):
        sys.exit(_LIFTED)


def print_consequences(consequences: Sequence[Consequence], nobody: str = "nobody yet") -> None:
    for each in consequences:
        click.secho(printable(each.in_words(nobody)), fg=_COLOURS.get(each.kind))
    if not consequences:
        click.echo("No recipient's access changes.")
