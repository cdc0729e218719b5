"""The `sharing-server` command."""

import sys
from collections.abc import Sequence

import click

from sharing_server.cli.lazy_group import LazyGroup
from sharing_server.errors import SharingError
from sharing_server.telemetry.logs import configure_logging

_COMMANDS = {
    "check": ("check:check", "Open every table, and say which clients can read it."),
    "database": ("database:database", "Look after the admin database."),
    "demo": ("demo:demo", "Make sample tables and recipients, and serve them."),
    "diff": ("diff:diff", "Say who gains and loses what between two configs."),
    "explain": ("explain:explain", "Show what one recipient gets of a table, and why."),
    "export": ("database:export", "Write the database's shares and recipients as YAML."),
    "follow": ("follow:follow", "Print a shared table's changes, or keep a mirror of it."),
    "import": ("database:import_", "Store a config's shares and recipients in the database."),
    "purge": ("purge:purge", "Remove what this server keeps of a table's past."),
    "reads": ("reads:reads", "Show who read what, and under which terms."),
    "recipient": ("recipient:recipient", "Manage who may read which shares."),
    "rewrite": ("rewrite:rewrite", "Make the copies that recipients would wait for."),
    "serve": ("serve:serve", "Serve the shares of a config, or the tables in some folders."),
    "usage": ("usage:usage", "Show what recipients have used."),
    "work": ("work:work", "Run the jobs, on a machine of their own."),
}


@click.group(
    cls=LazyGroup,
    table=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="sharing-server")
def commands() -> None:
    """A self-hosted Delta Sharing server. New here? Run: sharing-server demo"""


def main(arguments: Sequence[str] | None = None) -> None:
    configure_logging()
    try:
        commands(_with_command(sys.argv[1:] if arguments is None else arguments), "sharing-server")
    except SharingError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}"
        )


def _with_command(arguments: Sequence[str]) -> Sequence[str]:
    """Adds `serve` to the reference server's command line, which is `-- --config FILE`."""
    match arguments:
        case ["--", *options] | ["serve", "--", *options] if options[:1] in (["-c"], ["--config"]):
            return ["serve", *options]
        case ["-c" | "--config", *_]:
            return ["serve", *arguments]
    return arguments
