"""The command `sharing-server recipient set`, and the flags that it shares with `add`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from sharing_server.admin.credentials import expiry, now
from sharing_server.admin.edits import recipients as edits
from sharing_server.cli.options import config_option, json_option, server_option
from sharing_server.cli.recipient_files import file_editor
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.summaries import print_summary, print_warnings, summary_of, summary_of_reply
from sharing_server.config.document import Document
from sharing_server.config.recipients import utc_text
from sharing_server.errors import ConfigError

_Command = Callable[..., None]


def contract_options(*names_of_the_end: str) -> Callable[[_Command], _Command]:
    end = click.option(
        *names_of_the_end,
        "contract_ends",
        metavar="WHEN",
        help="When all of its access ends: a length, a date, now, or never.",
    )
    contact = click.option("--contact", help="Whom to turn to there. Only admins see it.")
    limit = click.option(
        "--limit",
        "limits",
        multiple=True,
        metavar="KEY=NUMBER",
        help="One of its own limits. Without a number, the config's. Repeatable.",
    )
    return lambda command: end(contact(limit(command)))


@click.command("set")
@click.argument("name")
@contract_options("--contract-ends", "--expires")
@config_option
@json_option
@server_option
def set_(
    name: str,
    contract_ends: str | None,
    contact: str | None,
    limits: Sequence[str],
    config: Path,
    as_json: bool,
    server: AdminClient | None,
) -> None:
    """Change the end of a recipient's contract, its contact, or its own limits."""
    if not (patch := contract_patch(contract_ends, contact, limits)):
        raise click.UsageError("Give --contract-ends, --contact or --limit.")
    if server:
        reply = server.call("PATCH", "recipients", name, body=patch)
        print_summary(summary_of_reply(reply), as_json)
        print_warnings(reply["warnings"])
    else:
        changed = file_editor(config).edit(name, lambda c: edits.patch_recipient(c, name, patch))
        print_summary(summary_of(name, changed), as_json)


def contract_patch(ends: str | None, contact: str | None, limits: Sequence[str]) -> Document:
    """Gives the flags' values as a merge patch."""
    patch: Document = {}
    if ends is not None:
        moment = now() if ends.lower() == "now" else expiry(ends, "--contract-ends")
        patch["expires"] = moment and utc_text(moment)
    if contact is not None:
        patch["contact"] = contact or None
    for pair in limits:
        key, equals, number = pair.partition("=")
        if not (key and equals):
            raise ConfigError(f"--limit {pair}: write it as KEY=NUMBER")
        patch.setdefault("limits", {})[key] = number or None
    return patch


def without_nulls(patch: Document) -> Document:
    return {key: value for key, value in patch.items() if value is not None}
