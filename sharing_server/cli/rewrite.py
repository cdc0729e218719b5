"""`sharing-server rewrite`"""

import asyncio
import sys
from collections import Counter, defaultdict
from pathlib import Path

import click

from sharing_server.api.server import run, stop_signal
from sharing_server.api.site import Site
from sharing_server.cli.options import config_option
from sharing_server.cli.preparing import Preparation, preparations
from sharing_server.cli.worker import run_beside
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError, SharingError
from sharing_server.rewrite.pruning import prune as prune_shelf
from sharing_server.rewrite.rewriter import Rewriter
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
    site = Site.build(files.settings, files.recipients, Keyring([new_secret()]))
    if site.rewriter is None:
        raise ConfigError(f"{config} has no rewriteLocation, so there is nowhere to keep copies")
    if watch:
        run(_watch(site, files))
    elif failures := run(_prune(site, site.rewriter) if prune else _prepare_all(site, {})):
        sys.exit(f"Error: {failures} of the tables could not be read.")


async def _prepare_all(site: Site, reached: dict[str, int | str]) -> int:
    """`reached` has the version that each was last prepared at, or the error that it last gave."""
    failures = 0
    for each in await preparations(site):
        last = reached.get(each.key)
        try:
            head = await each.call.head()
            if head.version != last:
                await _prepare(each)
                if isinstance(last, int) and last < head.version:
                    await each.prepare_changes(last + 1, head.version)
            reached[each.key] = head.version
        except SharingError as error:
            failures, reached[each.key] = failures + 1, error.message
            if error.message != last:
                click.echo(f"{each}: {error}", err=True)
    return failures


async def _prepare(each: Preparation) -> None:
    version, orders, sources = await each.latest()
    assert each.call.rewriter
    if orders:
        job = await each.call.rewriter.start(orders, sources)
        is_hidden = not sys.stderr.isatty()
        with click.progressbar(
            length=job.total, label=str(each), file=sys.stderr, hidden=is_hidden
        ) as bar:
            while not job.task.done():
                await asyncio.wait([job.task], timeout=0.2)
                bar.update(len(job.copies) - bar.pos)
        job.task.result()
    outcome = f"{len(orders):,} files are ready" if orders else each.note or "no file needs a copy"
    click.echo(f"{each}, version {version}: {outcome}")


async def _watch(site: Site, files: ConfigFiles) -> None:
    async def keep_up(site: Site) -> None:
        reached: dict[str, int | str] = {}
        while True:
            await _prepare_all(site, reached)
            await asyncio.sleep(_WATCH_SECONDS)
            if files.refresh() and files.settings.rewrite_location:
                try:
                    site = site.updated(files.settings, files.recipients)
                except Exception as error:
                    click.echo(f"The last good settings stay in force: {error}", err=True)

    await run_beside(stop_signal().wait(), [keep_up(site)])


async def _prune(site: Site, rewriter: Rewriter) -> int:
    wanted: dict[str, set[str]] = defaultdict(set)
    failures = 0
    for each in await preparations(site):
        try:
            _, orders, sources = await each.latest()
            if orders:
                wanted[rewriter.shelf_name(sources)].update(order.id for order in orders)
        except SharingError as error:
            failures += 1
            click.echo(f"{each}: {error}", err=True)
    lifetime, counts = site.settings.pre_signed_url_timeout_seconds, Counter[str]()
    for name in await rewriter.shelf_names():
        counts += await prune_shelf(await rewriter.shelf(name), wanted[name], lifetime)
    click.echo(
        f"Kept {counts['kept']:,} copies and removed {counts['removed']:,}. {counts['marked']:,} "
        f"are marked, to be removed by a later run if they stay unused for {lifetime:,} seconds."
    )
    return failures
