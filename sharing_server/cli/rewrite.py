"""`sharing-server rewrite`"""

import asyncio
import sys
from pathlib import Path

import click

from sharing_server.admin.prewarm import (
    CopyTarget,
    Prewarming,
    copy_targets,
    prewarm,
    prewarm_changes,
    prune_copies,
)
from sharing_server.api.server import run, stop_signal
from sharing_server.cli.options import config_option
from sharing_server.cli.worker import run_beside
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError, SharingError
from sharing_server.scan.versions import latest_version
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret

_WATCH_SECONDS = 1


@click.command()
@config_option
@click.option("--watch", is_flag=True, help="Keep up with new commits until stopped.")
@click.option("--prune", is_flag=True, help="Mark unused copies, and remove those marked earlier.")
def rewrite(config: Path, watch: bool, prune: bool) -> None:
    """Make the plain copies that recipients would otherwise have to wait for."""
    if watch and prune:
        raise click.UsageError("Give --watch or --prune, not both.")
    files = ConfigFiles.open(config, {"rewriteWaitSeconds": 0})
    state = ServerState.build(files.settings, files.recipients, Keyring([new_secret()]))
    if state.rewriter is None:
        raise ConfigError(f"{config} has no rewriteLocation, so there is nowhere to keep copies")
    if watch:
        run(_watch(state, files))
    elif failures := run(_prune(state) if prune else _prewarm_all(state, {})):
        sys.exit(f"Error: {failures} of the tables could not be read.")


async def _prewarm_all(state: ServerState, reached: dict[str, int | str]) -> int:
    """Gives how many targets failed. `reached` keeps each one's last version, or last error."""
    failures = 0
    for target in await copy_targets(state):
        last = reached.get(target.key)
        try:
            version = await latest_version(target.table)
            if version != last:
                await _show(target, await prewarm(target))
                if isinstance(last, int) and last < version:
                    await prewarm_changes(target, last + 1, version)
            reached[target.key] = version
        except SharingError as error:
            failures, reached[target.key] = failures + 1, error.message
            if error.message != last:
                click.echo(f"{target}: {error}", err=True)
    return failures


async def _show(target: CopyTarget, work: Prewarming) -> None:
    outcome = "no file needs a copy"
    if work.obstacle:
        outcome = f"not copied. {work.obstacle}, which the parquet response format cannot carry."
    if job := work.job:
        is_hidden = not sys.stderr.isatty()
        with click.progressbar(
            length=job.total, label=str(target), file=sys.stderr, hidden=is_hidden
        ) as bar:
            while not job.task.done():
                await asyncio.wait([job.task], timeout=0.2)
                bar.update(len(job.copies) - bar.pos)
        job.task.result()
        outcome = f"{job.total:,} files are ready"
    click.echo(f"{target}, version {work.version}: {outcome}")


async def _watch(state: ServerState, files: ConfigFiles) -> None:
    async def keep_up(state: ServerState) -> None:
        reached: dict[str, int | str] = {}
        while True:
            await _prewarm_all(state, reached)
            await asyncio.sleep(_WATCH_SECONDS)
            if files.refresh() and files.settings.rewrite_location:
                try:
                    state = state.updated(files.settings, files.recipients)
                except Exception as error:
                    click.echo(f"The last good settings stay in force: {error}", err=True)

    await run_beside(stop_signal().wait(), [keep_up(state)])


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
