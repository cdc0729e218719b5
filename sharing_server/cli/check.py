"""The command `sharing-server check`, which tests a config and its tables."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from sharing_server.access.recipient import Recipient
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.table_check import Finding, check_tables
from sharing_server.admin.warnings import warnings_of_all, warnings_of_push
from sharing_server.api.loopback import on_loopback
from sharing_server.api.server import run
from sharing_server.api.tls import tls_context
from sharing_server.cli.command_state import CommandState
from sharing_server.cli.options import config_option
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring


@click.command()
@config_option
@click.option(
    "--offline", is_flag=True, help="Only read the config; leave storage and the database alone."
)
@click.option("--as", "name", metavar="RECIPIENT", help="Check what this recipient would get.")
def check(config: Path, offline: bool, name: str | None) -> None:
    """Open every table, fetch one of its files, and say which clients can read it."""
    files = ConfigFiles.open(config)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))
    tls_context(files.settings)
    operator = CommandState(files, reads_database=not offline)
    operator.notice_edits()
    state = operator.state
    if clashes := [*operator.administration.definitions.clashes()]:
        raise ConfigError("\n".join(clashes))
    recipient = known_recipient(state, name) if name else None

    click.echo(f"{config} is valid.")
    findings, of_push = ([], []) if offline else run(_report(state, recipient))
    warnings = [
        *state.warnings(),
        *warnings_of_all(state),
        *of_push,
        *(line for finding in findings for line in (finding.warning or "").splitlines()),
    ]
    for warning in dict.fromkeys(warnings):
        click.echo(f"{click.style('warning', fg='yellow')}: {warning}")
    if failures := sum(finding.failed for finding in findings):
        sys.exit(f"Error: {failures} of {len(findings)} checks failed.")


async def _report(
    state: ServerState, recipient: Recipient | None
) -> tuple[list[Finding], list[str]]:
    """Prints each table's finding, and gives them all, with the warnings of push."""
    findings = []
    async with on_loopback(state) as endpoint:
        async for finding in check_tables(state, recipient, endpoint):
            mark = (
                click.style("FAIL", fg="red") if finding.failed else click.style("ok  ", fg="green")
            )
            click.echo(f"{mark} {finding.subject}: " + "\n     ".join(finding.lines))
            findings.append(finding)
    if state.recipients.with_push():  # Only the server's own keys open their secrets.
        state = replace(state, keyring=Keyring.from_settings(state.settings))
    return findings, await warnings_of_push(state)
