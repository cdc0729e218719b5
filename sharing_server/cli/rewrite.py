"""The command `sharing-server rewrite`, which makes and prunes copies."""

import asyncio
import sys
import time
from contextlib import closing, nullcontext
from pathlib import Path

import click

from sharing_server.api.server import run, stop_signal
from sharing_server.cli.command_state import CommandState, state_for_tables
from sharing_server.cli.options import config_option
from sharing_server.cli.processes import run_beside
from sharing_server.errors import ConfigError, SharingError
from sharing_server.jobs.preparing import (
    CopyTarget,
    Prepared,
    copy_targets,
    prepare_changes,
    prepare_copies,
    prune_copies,
)
from sharing_server.policy import window
from sharing_server.rewrite.cluster import Cluster
from sharing_server.scan.versions import latest_version
from sharing_server.state import ServerState

_WATCH_SECONDS = 1
_LOGGED_PROGRESS_SECONDS = 2


@click.command()
@config_option
@click.option("--watch", is_flag=True, help="Keep up with new commits until stopped.")
@click.option("--prune", is_flag=True, help="Mark unused copies, and remove those marked earlier.")
@click.option("--spark", "master", metavar="MASTER", help="Copy on this Spark cluster's executors.")
def rewrite(config: Path, watch: bool, prune: bool, master: str | None) -> None:
    """Make the plain copies that recipients would otherwise have to wait for."""
    if prune and (watch or master):
        raise click.UsageError(f"Give {'--watch' if watch else '--spark'} or --prune, not both.")
    operator = state_for_tables(config)
    state = operator.state
    if master and not state.settings.rewrite_location:
        raise ConfigError(f"--spark needs a rewriteLocation in {config} that its executors reach")
    with closing(Cluster(master)) if master else nullcontext() as cluster:
        preparer = _Preparer(cluster)
        if watch:
            run(_watch(operator, preparer))
        elif failures := run(_prune(state) if prune else preparer.catch_up(state)):
            sys.exit(f"Error: {failures} of the tables could not be read.")


class _Preparer:
    """Makes the copies of each target that has changed, and prints what becomes of it."""

    def __init__(self, cluster: Cluster | None) -> None:
        self._cluster = cluster
        self._reached: dict[str, tuple[int, object] | str] = {}
        """Each target's last version with its window's day, or its last error."""
        quiet_seconds = _LOGGED_PROGRESS_SECONDS if cluster is None else 0
        self._next_progress = time.monotonic() + quiet_seconds
        self._last_progress = ""

    async def catch_up(self, state: ServerState) -> int:
        """Makes the copies that are due, and gives how many targets failed."""
        failures, due = 0, {}
        for target in await copy_targets(state):
            try:
                day = window.today() if target.table.policy.window else None
                now = await latest_version(target.table), day
                if now != self._reached.get(target.key):
                    due[target.key] = target, now
            except SharingError as error:
                failures += self._failed(target, error)
        targets = [target for target, _ in due.values()]
        async for target, outcome in prepare_copies(targets, self._show_progress, self._cluster):
            last, now = self._reached.get(target.key), due[target.key][1]
            try:
                if isinstance(outcome, SharingError):
                    raise outcome
                click.echo(f"{target}, version {outcome.version}: {_in_words(outcome)}")
                if isinstance(last, tuple) and last[0] < now[0]:
                    await prepare_changes(target, last[0] + 1, now[0])
                self._reached[target.key] = now
            except SharingError as error:
                failures += self._failed(target, error)
        return failures

    def _failed(self, target: CopyTarget, error: SharingError) -> int:
        if error.message != self._reached.get(target.key):
            click.echo(f"{target}: {error}", err=True)
        self._reached[target.key] = error.message
        return 1

    def _show_progress(self, table: str, ready: int, total: int) -> None:
        """Shows progress on one line of a terminal. A log gets a line now and then."""
        line = f"{table}: {ready:,} of {total:,} copies ({100 * ready // total}%)"
        if sys.stderr.isatty():
            click.echo(f"\r{line}\x1b[K" if ready < total else "\r\x1b[K", nl=False, err=True)
        elif line != self._last_progress and time.monotonic() > self._next_progress:
            self._next_progress = time.monotonic() + _LOGGED_PROGRESS_SECONDS
            self._last_progress = line
            click.echo(line, err=True)


def _in_words(work: Prepared) -> str:
    if work.obstacle:
        return f"not copied. {work.obstacle}, which the parquet response format cannot carry."
    return f"{work.files:,} files are ready" if work.files else "no file needs a copy"


async def _watch(operator: CommandState, preparer: _Preparer) -> None:
    async def keep_up() -> None:
        while True:
            await preparer.catch_up(operator.state)
            await asyncio.sleep(_WATCH_SECONDS)

    await run_beside(stop_signal().wait(), [keep_up(), operator.keep_current()])


async def _prune(state: ServerState) -> int:
    pruning, lifetime = await prune_copies(state), state.settings.pre_signed_url_timeout_seconds
    for target, error in pruning.failures:
        click.echo(f"{target}: {error}", err=True)
    counts = pruning.counts
    click.echo(
        f"Kept {counts['kept']:,} copies and removed {counts['removed']:,}. {counts['marked']:,} "
        f"are marked, to be removed by a later run if they stay unused for {lifetime:,} seconds."
    )
    return len(pruning.failures)
