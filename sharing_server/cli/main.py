"""The `sharing-server` command."""

import sys
from collections.abc import Sequence

import click

from sharing_server.cli.check import check
from sharing_server.cli.database import database, export, import_
from sharing_server.cli.demo import demo
from sharing_server.cli.diff import diff
from sharing_server.cli.explain import explain
from sharing_server.cli.follow import follow
from sharing_server.cli.purge import purge
from sharing_server.cli.recipient import recipient
from sharing_server.cli.rewrite import rewrite
from sharing_server.cli.serve import serve
from sharing_server.cli.usage import usage
from sharing_server.errors import SharingError
from sharing_server.telemetry.logs import configure_logging


@click.group(
    commands=[
        demo,
        serve,
        check,
        diff,
        explain,
        recipient,
        follow,
        rewrite,
        purge,
        usage,
        export,
        import_,
        database,
    ],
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
