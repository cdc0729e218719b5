"""The command `sharing-server work`, which runs the jobs and serves nothing."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from sharing_server.admin.administration import POLL_SECONDS
from sharing_server.admin.usage_recorder import UsageRecorder
from sharing_server.api.server import run, stop_signal
from sharing_server.cli.command_state import CommandState
from sharing_server.cli.options import config_option
from sharing_server.cli.processes import BackgroundTask, run_beside
from sharing_server.config.files import ConfigFiles
from sharing_server.database.job_database import job_database
from sharing_server.database.job_records import JobRecords
from sharing_server.delta.index.leases import give_way_to_writers
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.runner import JobRunner, worker_name
from sharing_server.telemetry.audit import AuditLog, Event
from sharing_server.tokens.keyring import Keyring

logger = logging.getLogger(__name__)


@click.command()
@config_option
@click.option("--state-dir", metavar="FOLDER", help="Overrides stateDir.")
def work(config: Path, state_dir: str | None) -> None:
    """Run the jobs until stopped, for servers that have `jobs: {enabled: false}`."""
    files = ConfigFiles.open(config, {"stateDir": state_dir})
    if not (files.settings.database and files.settings.rewrite_location):
        logger.warning(
            "Without both database and rewriteLocation, these jobs are only for the servers "
            "whose stateDir is %s.",
            files.settings.state_dir,
        )
    run(run_jobs(files, Keyring.from_settings(files.settings)))


async def run_jobs(
    files: ConfigFiles, keyring: Keyring, companions: Sequence[BackgroundTask] = ()
) -> None:
    """Runs the jobs, under the settings of the moment, until a signal stops it."""
    stop = stop_signal()
    give_way_to_writers()
    holder = CommandState(files, keyring, reads_database=False)
    audit = AuditLog.from_settings(files.settings)
    usage = UsageRecorder(holder.administration.database, lambda: holder.state.settings)

    def record(event: Event) -> None:
        audit.write(event)
        usage.count(event, holder.state.revision.ledger)

    context = JobContext(
        lambda: holder.state,
        JobRecords(job_database(files.settings)),
        audit=record,
        is_access_known=lambda: not holder.administration.is_past_grace,
    )

    async def run_once_loaded() -> None:
        while not holder.administration.is_loaded:
            await asyncio.sleep(POLL_SECONDS)
        with worker_name(files.settings) as name, closing(context.clusters):
            logger.info("Running the jobs as %s.", name)
            await JobRunner(context, name).keep_running()

    tasks = [run_once_loaded(), holder.keep_current(), usage.keep_recording(), *companions]
    try:
        await run_beside(stop.wait(), tasks)
    finally:
        audit.flush()
        await usage.close()
