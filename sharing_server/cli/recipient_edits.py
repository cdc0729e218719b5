"""The `sharing-server recipient` commands that change something."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from sharing_server.admin import invitations
from sharing_server.admin.credentials import USUAL_LIFETIME, Credential, duration, expiry
from sharing_server.admin.edits import recipients as edits
from sharing_server.admin.invitations import InvitationTerms
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.plain_values import plain
from sharing_server.admin.recipients import (
    add_recipient,
    rotate_secret,
)
from sharing_server.admin.share_lists import with_shares, without_shares
from sharing_server.api.server import run
from sharing_server.cli.command_state import (
    actor,
    open_administration,
)
from sharing_server.cli.config_files import open_files
from sharing_server.cli.credentials import Delivery, chosen_secret, issuing_options
from sharing_server.cli.options import config_option, json_option, server_option
from sharing_server.cli.recipient_contracts import contract_options, contract_patch, without_nulls
from sharing_server.cli.recipient_files import file_editor, remove_file, warn_of_grants
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.remote_recipients import add_on, regrant_on, rotate_on
from sharing_server.cli.summaries import (
    print_summary,
    print_warnings,
    summary_of,
)
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import (
    recipient_name,
)
from sharing_server.errors import ConfigError


@click.command()
@click.argument("name")
@click.option("--share", "shares", multiple=True, help="A share to grant. Repeatable.")
@click.option(
    "--property",
    "properties",
    multiple=True,
    metavar="KEY=VALUE",
    help="A value for ${recipient.KEY}. Repeat a key to give it several.",
)
@click.option("--allow-ip", "networks", multiple=True, metavar="CIDR", help="Admit only these.")
@click.option(
    "--expires",
    default=USUAL_LIFETIME,
    show_default=True,
    help="When its secret ends: a length, a date, or never.",
)
@click.option("--oauth", is_flag=True, help="OAuth client credentials, not a bearer token.")
@click.option("--comment", default="", help="A note for admins. The recipient is not shown it.")
@contract_options("--contract-ends")
@issuing_options
@config_option
@json_option
@server_option
def add(
    name: str,
    shares: Sequence[str],
    properties: Sequence[str],
    networks: Sequence[str],
    expires: str,
    oauth: bool,
    token_stdin: bool,
    profile_out: str | None,
    config: Path,
    as_json: bool,
    server: AdminClient | None,
    comment: str,
    contract_ends: str | None,
    contact: str | None,
    limits: Sequence[str],
) -> None:
    """Add a recipient, and write its profile."""
    name = recipient_name(name)
    credential = Credential(
        name, chosen_secret(token_stdin), "oauth" if oauth else "bearer", expiry(expires)
    )
    delivery = Delivery(name, config, profile_out, may_replace=False)
    contract = without_nulls(contract_patch(contract_ends, contact, limits))
    if server:
        keys = {"comment": comment, "shares": shares, "properties": _properties(properties)}
        keys |= {"allowedIps": networks} if networks else {}
        keys |= contract
        delivery.require_possible()
        first = {"secret": credential.secret, "type": credential.type, "expires": expires}
        add_on(server, name, keys, first, delivery, as_json)
        return
    files = open_files(config)
    editor = file_editor(config, files)
    added = add_recipient(
        files,
        credential,
        delivery,
        shares=shares,
        properties=_properties(properties),
        allowed_ips=networks,
        comment=comment,
        contract=contract,
        editor=editor,
    )
    delivery.announce(added, files.settings, as_json)
    warn_of_grants(name, editor, config)


@click.command()
@click.argument("name")
@click.option("--expires", default="7d", show_default=True, help="When the link ends.")
@click.option(
    "--secret-expires",
    default=USUAL_LIFETIME,
    show_default=True,
    help="When the secret that it gives ends: a length, a date, or never.",
)
@click.option("--oauth", is_flag=True, help="OAuth client credentials, not a bearer token.")
@config_option
@json_option
@server_option
def invite(
    name: str,
    expires: str,
    secret_expires: str,
    oauth: bool,
    config: Path,
    as_json: bool,
    server: AdminClient | None,
) -> None:
    """Make a link from which a recipient downloads a new profile, once."""
    body = {
        "expires": expires,
        "secretExpires": secret_expires,
        "type": "oauth" if oauth else "bearer",
    }
    if server:
        made = server.call("POST", "recipients", name, "invitations", body=body)
    else:
        terms, administration = InvitationTerms.from_values(body, None), open_administration(config)
        known_recipient(administration.state, name)  # A mistyped name leaves no database.
        made = plain(
            run(administration.apply(actor(), lambda c: invitations.invite(c, name, terms)))
        )
        made["warnings"] = invitations.warnings_of_invitation(administration.state, name)
    print_warnings(made["warnings"])
    if as_json:
        click.echo(json.dumps(made, indent=2))
        return
    click.echo(made["url"])
    click.echo(
        f"Send this link to {made['recipient']}. It works once, until {made['expires']}.", err=True
    )


@click.command()
@click.argument("name")
@click.option(
    "--grace", default="24h", show_default=True, help="How long old secrets go on; may be 0."
)
@click.option("--expires", help="A length, a date, or never. [default: as long as the last]")
@issuing_options
@config_option
@json_option
@server_option
def rotate(
    name: str,
    grace: str,
    expires: str | None,
    token_stdin: bool,
    profile_out: str | None,
    config: Path,
    as_json: bool,
    server: AdminClient | None,
) -> None:
    """Give a recipient a new secret, and end its old ones."""
    name = recipient_name(name)
    secret = chosen_secret(token_stdin)
    delivery = Delivery(name, config, profile_out, may_replace=True)
    if server:
        delivery.require_possible()
        rotate_on(
            server, name, {"secret": secret, "grace": grace, "expires": expires}, delivery, as_json
        )
        return
    files = ConfigFiles.open_for_rotation(config)
    if fault := files.faults.get(config):
        click.echo(f"warning: {fault}\nCheck the endpoint in the new profile.", err=True)
    rotated = rotate_secret(
        files,
        name,
        secret,
        delivery,
        grace=duration(grace),
        expires=expiry(expires) if expires else "as before",
        editor=file_editor(config, files),
    )
    delivery.announce(rotated, files.settings, as_json)


@click.command()
@click.argument("name")
@click.argument("shares", nargs=-1)
@click.option("--share", "more", multiple=True, help="The same as an argument.")
@config_option
@json_option
@server_option
def grant(
    name: str,
    shares: Sequence[str],
    more: Sequence[str],
    config: Path,
    as_json: bool,
    server: AdminClient | None,
) -> None:
    """Give a recipient shares."""
    wanted = _at_least_one(*shares, *more)
    if server:
        regrant_on(server, name, lambda held: with_shares(held, wanted), as_json)
        return
    editor = file_editor(config, open_files(config))
    changed = editor.edit(name, lambda change: edits.grant(change, name, wanted))
    print_summary(summary_of(name, changed), as_json)
    warn_of_grants(name.lower(), editor, config)


@click.command()
@click.argument("name")
@click.argument("shares", nargs=-1)
@click.option("--share", "more", multiple=True, help="The same as an argument.")
@config_option
@json_option
@server_option
def ungrant(
    name: str,
    shares: Sequence[str],
    more: Sequence[str],
    config: Path,
    as_json: bool,
    server: AdminClient | None,
) -> None:
    """Take shares from a recipient."""
    unwanted = _at_least_one(*shares, *more)
    if server:
        regrant_on(server, name, lambda held: without_shares(name, held, unwanted), as_json)
    else:
        changed = file_editor(config).edit(name, lambda c: edits.ungrant(c, name, unwanted))
        print_summary(summary_of(name, changed), as_json)


@click.command()
@click.argument("name")
@config_option
@json_option
@server_option
def remove(name: str, config: Path, as_json: bool, server: AdminClient | None) -> None:
    """End a recipient's access."""
    if server:
        server.call("DELETE", "recipients", name)
    else:
        remove_file(config, recipient_name(name))
    click.echo(
        json.dumps({"name": name.lower(), "removed": True}) if as_json else f"Removed {name}."
    )


def _at_least_one(*shares: str) -> Sequence[str]:
    if not shares:
        raise click.UsageError("Name at least one share.")
    return shares


def _properties(pairs: Sequence[str]) -> dict[str, str | list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not (key and value):
            raise ConfigError(f"--property {pair}: write it as KEY=VALUE")
        found.setdefault(key, []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in found.items()}
