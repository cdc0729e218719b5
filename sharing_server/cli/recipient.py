"""`sharing-server recipient`"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from sharing_server.access.profiles import Profile
from sharing_server.access.recipient import Recipient
from sharing_server.access.recipient_store import RecipientStore
from sharing_server.admin.credentials import USUAL_LIFETIME, Credential, duration, expiry
from sharing_server.admin.grant_check import warnings_from_settings, warnings_from_tables
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.recipients import (
    add_recipient,
    grant_shares,
    remove_recipient,
    rotate_secret,
    ungrant_shares,
)
from sharing_server.api.server import run
from sharing_server.cli.credentials import Handout, chosen_secret, issuing_options
from sharing_server.cli.operator import operator_state
from sharing_server.cli.options import config_option, json_option, local_path
from sharing_server.cli.summaries import print_list, print_summary, summary_of
from sharing_server.config.document import read_document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import (
    RecipientSettings,
    RecipientsFolder,
    recipient_name,
)
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError, SharingError


@click.group()
def recipient() -> None:
    """Manage who may read which shares. A running server follows within two seconds."""


@recipient.command()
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
    "--expires", default=USUAL_LIFETIME, show_default=True, help="A length, a date, or never."
)
@click.option("--oauth", is_flag=True, help="OAuth client credentials, not a bearer token.")
@issuing_options
@config_option
@json_option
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
) -> None:
    """Add a recipient, and write its profile."""
    name, files = recipient_name(name), _open(config)
    credential = Credential(
        name, chosen_secret(token_stdin), "oauth" if oauth else "bearer", expiry(expires)
    )
    delivery = _Delivery(name, config, profile_out, may_replace=False)
    added = add_recipient(
        files,
        credential,
        delivery,
        shares=shares,
        properties=_properties(properties),
        allowed_ips=networks,
    )
    delivery.announce(added, files.settings, as_json)
    _warn_of_grants(name, added, files.settings, config)


@recipient.command()
@click.argument("name")
@click.option(
    "--grace", default="24h", show_default=True, help="How long old secrets go on; may be 0."
)
@click.option("--expires", help="A length, a date, or never. [default: as long as the last]")
@issuing_options
@config_option
@json_option
def rotate(
    name: str,
    grace: str,
    expires: str | None,
    token_stdin: bool,
    profile_out: str | None,
    config: Path,
    as_json: bool,
) -> None:
    """Give a recipient a new secret, and end its old ones."""
    name, files = recipient_name(name), ConfigFiles.open_for_rotation(config)
    if fault := files.faults.get(config):
        click.echo(f"warning: {fault}\nCheck the endpoint in the new profile.", err=True)
    secret, delivery = (
        chosen_secret(token_stdin),
        _Delivery(name, config, profile_out, may_replace=True),
    )
    rotated = rotate_secret(
        files,
        name,
        secret,
        delivery,
        grace=duration(grace),
        expires=expiry(expires) if expires else "as before",
    )
    delivery.announce(rotated, files.settings, as_json)


@recipient.command()
@click.argument("name")
@click.argument("shares", nargs=-1)
@click.option("--share", "more", multiple=True, help="The same as an argument.")
@config_option
@json_option
def grant(
    name: str, shares: Sequence[str], more: Sequence[str], config: Path, as_json: bool
) -> None:
    """Give a recipient shares."""
    settings = _open(config).settings
    changed = grant_shares(settings, name, _at_least_one(*shares, *more))
    print_summary(summary_of(name, changed), as_json)
    _warn_of_grants(name.lower(), changed, settings, config)


@recipient.command()
@click.argument("name")
@click.argument("shares", nargs=-1)
@click.option("--share", "more", multiple=True, help="The same as an argument.")
@config_option
@json_option
def ungrant(
    name: str, shares: Sequence[str], more: Sequence[str], config: Path, as_json: bool
) -> None:
    """Take shares from a recipient."""
    changed = ungrant_shares(_store(config), name, _at_least_one(*shares, *more))
    print_summary(summary_of(name, changed), as_json)


@recipient.command()
@click.argument("name")
@config_option
@json_option
def remove(name: str, config: Path, as_json: bool) -> None:
    """End a recipient's access."""
    remove_recipient(_store(config), name)
    click.echo(
        json.dumps({"name": name.lower(), "removed": True}) if as_json else f"Removed {name}."
    )


@recipient.command()
@click.argument("name")
@config_option
@json_option
def show(name: str, config: Path, as_json: bool) -> None:
    """Show a recipient's grants, and when its secrets expire."""
    print_summary(summary_of(name, _store(config).read(name)), as_json)


@recipient.command("list")
@config_option
@json_option
def list_(config: Path, as_json: bool) -> None:
    """List the recipients."""
    files = _open(config)
    summaries = [summary_of(name, settings) for name, settings in files.recipients.items()]
    print_list(summaries, as_json)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))


def _open(config: Path) -> ConfigFiles:
    return ConfigFiles.open(config, with_secrets=False)


def _warn_of_grants(name: str, saved: RecipientSettings, settings: Settings, config: Path) -> None:
    properties = {key: [*filter(None, values)] for key, values in saved.properties.items()}
    warnings = warnings_from_settings(settings, Recipient(name, {}, properties), saved.shares)
    with suppress(SharingError):  # The server's secrets need not be at hand.
        state = operator_state(config)[1] if properties else None
        if state:
            warnings += run(warnings_from_tables(state, known_recipient(state, name)))
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)


def _store(config: Path) -> RecipientStore:
    """Reads no more of the config than it must, so that a mistake there delays no removal."""
    try:
        return RecipientStore(read_document(config, RecipientsFolder).recipients_dir)
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo remove a recipient meanwhile, delete its file.") from None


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


class _Delivery:
    """Saves a new profile where --profile-out says, and then tells the operator of it."""

    def __init__(self, name: str, config: Path, out: str | None, *, may_replace: bool) -> None:
        path = Path(local_path(out)) if out else config.parent / "profiles" / f"{name}.share"
        self._name, self._may_replace = name, may_replace
        self._handout = Handout({}, None if out == "-" else path)

    def __call__(self, profile: Profile) -> None:
        if (path := self._handout.path) and path.exists() and not self._may_replace:
            raise ConfigError(f"{path} exists already; delete it, or use --profile-out")
        self._handout = Handout(profile, path)
        self._handout.save()

    def announce(self, saved: RecipientSettings, settings: Settings, as_json: bool) -> None:
        tables = (
            f"{share.name}.{schema.name}.{table.name}"
            for share in settings.shares
            if share.name in saved.shares
            for schema in share.schemas
            for table in schema.tables
        )
        example = next(tables, "SHARE.SCHEMA.TABLE")
        self._handout.announce(summary_of(self._name, saved), example, as_json)
        if not settings.public_url and settings.host == "localhost":
            click.echo(
                "\nThe profile names localhost. For outside recipients, set publicUrl.", err=True
            )
