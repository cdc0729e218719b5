"""`sharing-server check`"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click

from sharing_server.access.recipient import Recipient
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.table_check import Finding, check_tables
from sharing_server.api.app import create_app
from sharing_server.api.context import Service
from sharing_server.api.server import bind, run, serving
from sharing_server.api.tls import tls_context
from sharing_server.cli.options import config_option
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import AuditLog
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret


@click.command()
@config_option
@click.option("--offline", is_flag=True, help="Only read the config; leave storage alone.")
@click.option("--as", "name", metavar="RECIPIENT", help="Check what this recipient would get.")
def check(config: Path, offline: bool, name: str | None) -> None:
    """Open every table, fetch one of its files, and say which clients can read it."""
    files = ConfigFiles.open(config)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))
    tls_context(files.settings)
    state = ServerState.build(files.settings, files.recipients, Keyring([new_secret()]))
    recipient = known_recipient(state, name) if name else None

    click.echo(f"{config} is valid.")
    findings = [] if offline else run(_report(state, recipient))
    warnings = [*state.warnings(), *(finding.warning for finding in findings if finding.warning)]
    for warning in dict.fromkeys(warnings):
        click.echo(f"{click.style('warning', fg='yellow')}: {warning}")
    if failures := sum(finding.failed for finding in findings):
        sys.exit(f"Error: {failures} of {len(findings)} checks failed.")


async def _report(state: ServerState, recipient: Recipient | None) -> list[Finding]:
    findings = []
    async with on_loopback(state) as endpoint:
        async for finding in check_tables(state, recipient, endpoint):
            mark = (
                click.style("FAIL", fg="red") if finding.failed else click.style("ok  ", fg="green")
            )
            click.echo(f"{mark} {finding.subject}: " + "\n     ".join(finding.lines))
            findings.append(finding)
    return findings


@asynccontextmanager
async def on_loopback(state: ServerState) -> AsyncIterator[str]:
    """Runs a server that audits nothing on a free port, and gives its endpoint."""
    listener = bind("127.0.0.1", 0)
    async with serving(create_app(Service(state, AuditLog(Path(os.devnull)))), listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}{state.settings.endpoint}"
