"""The command `sharing-server follow`, which streams or mirrors a shared table."""

import math
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sharing_server.cli.options import FILE
from sharing_server.errors import ConfigError, FollowError

if TYPE_CHECKING:
    from sharing_server.follow.pipe import Pipe
    from sharing_server.follow.windows import VersionWindow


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
    metavar="FOLDER|URL",
    help="Keep a Delta table here equal to the shared one, and print no rows. "
    "With PROFILE#SHARE or PROFILE#SHARE.SCHEMA, keep one for each table.",
)
@click.option(
    "--exec",
    "command",
    metavar="COMMAND",
    help="Give each batch to this shell command. The checkpoint moves only when it exits 0.",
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
    mirror: str | None,
    command: str | None,
    available_now: bool,
    poll_seconds: float,
) -> None:
    """Print a shared table's rows and then its changes, as JSON lines."""
    if mirror is not None and (checkpoint or starting_version is not None):
        raise click.UsageError("A mirror keeps its own offset, and starts from a snapshot.")
    if mirror is not None and command is not None:
        raise click.UsageError("Give either --mirror or --exec.")
    if command is not None and not command.strip():
        raise click.UsageError("--exec needs a command. An empty one would drop every row.")
    if not math.isfinite(poll_seconds):
        raise click.BadParameter("It must be a number.", param_hint="--poll-seconds")
    if mirror is None and command is None and sys.stdout is None:
        raise click.UsageError("Standard output is closed, so the rows would go nowhere.")
    if not (find_spec("requests") and find_spec("deltalake")):
        raise ConfigError("follow needs its extra. In a clone, run: pip install '.[follow]'")
    from sharing_server.follow.feed import PATIENCE_SECONDS
    from sharing_server.follow.progress import Progress

    prints_on_terminal = mirror is None and command is None and sys.stdout.isatty()
    if sys.stderr.isatty() and not prints_on_terminal:
        Progress.terminal = sys.stderr
    pace = _Pace(available_now, poll_seconds, PATIENCE_SECONDS if available_now else math.inf)
    if mirror is None:
        _stream(table, checkpoint, starting_version, command, pace)
    else:
        _mirror(table, mirror, pace)


@dataclass(frozen=True)
class _Pace:
    available_now: bool
    poll_seconds: float
    patience_seconds: float


def _stream(
    url: str, path: Path | None, starting_version: int | None, command: str | None, pace: _Pace
) -> None:
    from sharing_server.follow.loader import Loader
    from sharing_server.follow.offsets import StreamCheckpoint
    from sharing_server.follow.remote import Remote
    from sharing_server.follow.stream import Stream, write_window

    remote = Remote(url, pace.poll_seconds, pace.patience_seconds)
    with StreamCheckpoint(path, remote.name).locked() as checkpoint:
        deliver: Callable[[VersionWindow], None]
        pipe = _output_pipe() if path and not command else None
        if command:
            deliver = Loader(command, checkpoint.path).load
        else:
            deliver = pipe.load if pipe else partial(write_window, sys.stdout.buffer)
        stream = Stream(remote, checkpoint, starting_version, deliver)
        with pipe.watched(stream.rewind_checkpoint) if pipe else nullcontext():
            stream.catch_up()
            while not pace.available_now:
                stream.wait()
                stream.catch_up()


def _output_pipe() -> "Pipe | None":
    """Gives standard output as a pipe, if it is one whose reader can be watched."""
    if sys.platform == "win32":
        return None
    from sharing_server.follow.pipe import Pipe

    return Pipe.of(sys.stdout.buffer)


def _mirror(url: str, place: str, pace: _Pace) -> None:
    from sharing_server.follow.faults import Refused
    from sharing_server.follow.mirror import Mirror
    from sharing_server.follow.mirror_store import mirror_location
    from sharing_server.follow.mirror_table import MirrorTable
    from sharing_server.follow.remote import Remote
    from sharing_server.follow.share_mirror import ShareMirror

    try:
        root = mirror_location(place)
    except ConfigError as error:
        raise click.BadParameter(error.message, param_hint="--mirror") from None
    if url.rpartition("#")[2].count(".") >= 2:
        remote = Remote(url, pace.poll_seconds, pace.patience_seconds)
        if isinstance(root, Path) and not root.exists():
            with suppress(Refused):
                remote.metadata()  # A mistyped name leaves no folder.
        table = Mirror(remote, MirrorTable(root, remote.name))
        if not pace.available_now:
            table.keep_up(pace.poll_seconds)
        table.catch_up()
        return
    tables = ShareMirror(url, root, pace.patience_seconds)
    if not pace.available_now:
        tables.keep_up(pace.poll_seconds)
    if failed := tables.catch_up():
        raise FollowError(f"These tables are not up to date: {', '.join(failed)}.")
