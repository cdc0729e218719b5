"""`sharing-server follow`"""

import math
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from sharing_server.cli.options import FILE, FOLDER
from sharing_server.errors import ConfigError

_PATIENCE_SECONDS = 120


@click.command()
@click.argument("table", metavar="PROFILE#SHARE.SCHEMA.TABLE")
@click.option("--checkpoint", type=FILE, help="Save the offset here, and resume from it.")
@click.option(
    "--starting-version",
    type=click.IntRange(0),
    help="Start with this version's changes, not with a snapshot. A checkpoint overrides it.",
)
@click.option(
    "--mirror",
    type=FOLDER,
    help="Keep a Delta table in this folder equal to the shared one, and print no rows.",
)
@click.option("--available-now", is_flag=True, help="Stop once caught up.")
@click.option(
    "--poll-seconds",
    type=click.FloatRange(0, min_open=True),
    default=10,
    show_default=True,
    help="How often to ask a server that cannot wait for a commit.",
)
def follow(
    table: str,
    checkpoint: Path | None,
    starting_version: int | None,
    mirror: Path | None,
    available_now: bool,
    poll_seconds: float,
) -> None:
    """Print a shared table's rows and then its changes, as JSON lines."""
    if mirror and (checkpoint or starting_version is not None):
        raise click.UsageError("A mirror keeps its own offset, and starts from a snapshot.")
    if not (find_spec("delta_sharing") and find_spec("deltalake")):
        raise ConfigError("follow needs its extra. In a clone, run: pip install '.[follow]'")
    from sharing_server.follow.mirror import Mirror
    from sharing_server.follow.mirror_table import MirrorTable
    from sharing_server.follow.offsets import Checkpoint
    from sharing_server.follow.remote import Remote
    from sharing_server.follow.stream import Stream

    remote = Remote(table, poll_seconds, _PATIENCE_SECONDS if available_now else math.inf)
    if mirror:
        copy = Mirror(remote, MirrorTable(mirror, remote.name))
        if not available_now:
            copy.keep_up(poll_seconds)
        copy.catch_up()
        return
    with Checkpoint(checkpoint, remote.name).locked() as offsets:
        stream = Stream(remote, offsets, starting_version, sys.stdout.buffer)
        version = stream.catch_up()
        while not available_now:
            remote.wait_past(version)
            version = stream.catch_up()
