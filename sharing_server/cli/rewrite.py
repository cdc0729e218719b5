"""The command `sharing-server rewrite`, which makes and prunes copies."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import NamedTuple

import click

from sharing_server.api.server import run, stop_signal
from sharing_server.cli.command_state import CommandState, state_for_tables
from sharing_server.cli.options import config_option
from sharing_server.cli.processes import run_beside
from sharing_server.errors import ConfigError, SharingError
from sharing_server.jobs.preparing import Outcomes, Prepared, Preparer
from sharing_server.jobs.pruning import prune_store, store_owners
from sharing_server.jobs.targets import CopyTarget, all_tables, policies_digest, targets_of
from sharing_server.policy import window
from sharing_server.rewrite.cluster import Cluster
from sharing_server.scan.copy_plans import least_able_readers, plan_copies
from sharing_server.scan.spec import VersionRange
from sharing_server.scan.versions import latest_version
from sharing_server.shares.share import SharedTable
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
        rewriting = _Rewriting(cluster)
        if watch:
            run(_watch(operator, rewriting))
        elif failures := run(_prune(state) if prune else rewriting.catch_up(state)):
            sys.exit(f"Error: {failures} of the tables could not be read.")


class _Reached(NamedTuple):
    version: int
    audience: object


class _Rewriting:
    """Makes the copies of each table that has changed, and prints what becomes of it."""

    def __init__(self, cluster: Cluster | None) -> None:
        async def choose_cluster(size: int) -> Cluster | None:
            return cluster

        self._preparer = Preparer(choose_cluster, self._show_progress)
        self._reached: dict[str, _Reached] = {}
        self._printed: dict[str, str] = {}
        """What was last printed of each target or table."""
        quiet_seconds = _LOGGED_PROGRESS_SECONDS if cluster is None else 0
        self._next_progress = time.monotonic() + quiet_seconds
        self._last_progress = ""

    async def catch_up(self, state: ServerState) -> int:
        """Makes the copies that are due, and gives how many tables failed."""
        failed, due, targets = set(), {}, []
        for table in await all_tables(state):
            try:
                if own := await targets_of(state, [table]):
                    day = table.options.window and window.today()
                    audience = await policies_digest(state, table), day
                    now = _Reached(await latest_version(own[0].table), audience)
                    if now != self._reached.get(str(table)):
                        due[table] = now, own
                        targets += own
            except SharingError as error:
                self._print_once(str(table), error)
                failed.add(table)
        failed |= await self._report(self._preparer.prepare(targets, plan_copies), _in_words)
        for table, (now, own) in due.items():
            if (last := self._reached.get(str(table))) and last.version < now.version:
                readers = least_able_readers(own[0].table)
                for change_feed in (False, True):
                    asked = VersionRange(last.version + 1, now.version, change_feed)
                    failed |= await self._report(
                        self._preparer.prepare_changes(own, readers, asked)
                    )
            if table not in failed:
                self._reached[str(table)] = now
        return len(failed)

    async def _report(
        self, outcomes: Outcomes, in_words: Callable[[CopyTarget, Prepared], str] | None = None
    ) -> set[SharedTable]:
        """Prints the outcomes, and gives the tables that failed."""
        failed = set()
        async for target, outcome in outcomes:
            if isinstance(outcome, SharingError):
                self._print_once(str(target), outcome)
                failed.add(target.table.grant.table)
            elif in_words:
                self._print_once(
                    str(target), f"version {outcome.version}: {in_words(target, outcome)}"
                )
        return failed

    def _print_once(self, subject: str, news: SharingError | str) -> None:
        is_error = isinstance(news, SharingError)
        if self._printed.get(subject) != str(news):
            click.echo(f"{subject}{':' if is_error else ','} {news}", err=is_error)
        self._printed[subject] = str(news)

    def _show_progress(self, table: str, ready: int, total: int) -> None:
        """Shows progress on one line of a terminal. A log gets a line now and then."""
        line = f"{table}: {ready:,} of {total:,} copies ({100 * ready // total}%)"
        if sys.stderr.isatty():
            click.echo(f"\r{line}\x1b[K" if ready < total else "\r\x1b[K", nl=False, err=True)
        elif line != self._last_progress and time.monotonic() > self._next_progress:
            self._next_progress = time.monotonic() + _LOGGED_PROGRESS_SECONDS
            self._last_progress = line
            click.echo(line, err=True)


def _in_words(target: CopyTarget, work: Prepared) -> str:
    if work.obstacle:
        return f"not copied. {work.obstacle}, which the parquet response format cannot carry."
    if target.members is not None:
        return f"{work.files:,} packs are ready"
    return f"{work.files:,} files are ready" if work.files else "no file needs a copy"


async def _watch(operator: CommandState, rewriting: _Rewriting) -> None:
    async def keep_up() -> None:
        while True:
            await rewriting.catch_up(operator.state)
            await asyncio.sleep(_WATCH_SECONDS)

    await run_beside(stop_signal().wait(), [keep_up(), operator.keep_current()])


async def _prune(state: ServerState) -> int:
    owners, counts, failures = await store_owners(state), Counter[str](), 0
    names, lifetime = (
        await state.rewriter.store_names(),
        state.settings.pre_signed_url_timeout_seconds,
    )
    for name in sorted(names):
        try:
            if (tables := owners.tables.get(name, [])) or owners.are_all_known:
                counts += await prune_store(state, name, tables)
        except SharingError as error:
            click.echo(f"{min(map(str, tables), default=name)}: {error}", err=True)
            failures += 1
    click.echo(
        f"Kept {counts['kept']:,} copies and removed {counts['removed']:,}. {counts['marked']:,} "
        f"are marked, to be removed by a later run if they stay unused for {lifetime:,} seconds."
    )
    return failures
