"""`sharing-server recipient`"""

import json
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

import click

from sharing_server.access.profiles import utc_text
from sharing_server.access.registry import Registry
from sharing_server.cli.credentials import (
    USUAL_LIFETIME,
    Credential,
    Handout,
    chosen_secret,
    duration,
    expiry,
    issuing_options,
    now,
    renewed_expiry,
)
from sharing_server.cli.options import config_option, local_path
from sharing_server.cli.summaries import print_list, print_summary, summary_of
from sharing_server.config.document import read_document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import (
    RECIPIENT_VERSION,
    RecipientSettings,
    RecipientsFolder,
    recipient_name,
)
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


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
    name, (files, registry) = recipient_name(name), _open(config)
    credential = Credential(
        name, chosen_secret(token_stdin), "oauth" if oauth else "bearer", expiry(expires)
    )
    document = {
        "version": str(RECIPIENT_VERSION),
        "id": str(uuid4()),
        "shares": _existing(files.settings, shares),
        "properties": _properties(properties),
        **({"allowedIps": list(networks)} if networks else {}),
        "tokens": [credential.entry()],
    }
    RecipientSettings.from_values(document, Path.cwd())
    handout = _handout(credential, files, config, profile_out)
    with registry.locked():
        registry.require_absent(name)
        if handout.path and handout.path.exists():
            raise ConfigError(f"{handout.path} exists already; delete it, or use --profile-out")
        handout.save()
        registry.create(name, document)
    _announce(handout, name, registry, files.settings, as_json)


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
    registry = Registry(files.settings.recipients_dir)
    if fault := files.faults.get(config):
        click.echo(f"warning: {fault}\nCheck the endpoint in the new profile.", err=True)
    secret, grace_ends = chosen_secret(token_stdin), now() + duration(grace)
    with registry.locked():
        old = registry.read(name).tokens
        last = old[-1] if old else None
        ends = expiry(expires) if expires else renewed_expiry(last)
        credential = Credential(name, secret, last.type if last else "bearer", ends)
        handout = _handout(credential, files, config, profile_out)
        with registry.editing(name) as document:
            kept = []
            for token, entry in zip(old, document.get("tokens") or (), strict=True):
                if (until := min(token.expires or grace_ends, grace_ends)) > now():
                    entry["expires"] = utc_text(until)
                    kept.append(entry)
            document["tokens"] = [*kept, credential.entry()]
            if grace_ends <= now():
                document["id"] = str(uuid4())  # Ends what the old secrets have been used to get.
            handout.save()
    _announce(handout, name, registry, files.settings, as_json)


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
    files, registry = _open(config)
    wanted = _existing(files.settings, _at_least_one(*shares, *more))
    with registry.locked():
        held = registry.read(name).shares
        new = [share for share in wanted if share.lower() not in map(str.lower, held)]
        with registry.editing(name) as document:
            document["shares"] = [*held, *new]
    print_summary(summary_of(name, registry.read(name)), as_json)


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
    registry = _registry(config)
    unwanted = {share.lower() for share in _at_least_one(*shares, *more)}
    with registry.locked():
        held = registry.read(name).shares
        if unknown := unwanted.difference(map(str.lower, held)):
            raise ConfigError(f"{name} has no share {min(unknown)}; it has: {', '.join(held)}")
        with registry.editing(name) as document:
            document["shares"] = [share for share in held if share.lower() not in unwanted]
    print_summary(summary_of(name, registry.read(name)), as_json)


@recipient.command()
@click.argument("name")
@config_option
@json_option
def remove(name: str, config: Path, as_json: bool) -> None:
    """End a recipient's access."""
    registry = _registry(config)
    with registry.locked():
        registry.remove(name)
    click.echo(
        json.dumps({"name": name.lower(), "removed": True}) if as_json else f"Removed {name}."
    )


@recipient.command()
@click.argument("name")
@config_option
@json_option
def show(name: str, config: Path, as_json: bool) -> None:
    """Show a recipient's grants, and when its secrets expire."""
    print_summary(summary_of(name, _registry(config).read(name)), as_json)


@recipient.command("list")
@config_option
@json_option
def list_(config: Path, as_json: bool) -> None:
    """List the recipients."""
    files, _ = _open(config)
    summaries = [summary_of(name, settings) for name, settings in files.recipients.items()]
    print_list(summaries, as_json)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))


def _open(config: Path) -> tuple[ConfigFiles, Registry]:
    files = ConfigFiles.open(config, with_secrets=False)
    return files, Registry(files.settings.recipients_dir)


def _registry(config: Path) -> Registry:
    """Reads no more of the config than it must, so that a mistake there delays no removal."""
    try:
        return Registry(read_document(config, RecipientsFolder).recipients_dir)
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo remove a recipient meanwhile, delete its file.") from None


def _at_least_one(*shares: str) -> Sequence[str]:
    if not shares:
        raise click.UsageError("Name at least one share.")
    return shares


def _existing(settings: Settings, names: Sequence[str]) -> list[str]:
    known = {share.name.lower(): share.name for share in settings.shares}
    for name in names:
        if name.lower() not in known:
            raise ConfigError(f'there is no share "{name}"; there are: {", ".join(known.values())}')
    return list(dict.fromkeys(known[name.lower()] for name in names))


def _properties(pairs: Sequence[str]) -> dict[str, str | list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not (key and value):
            raise ConfigError(f"--property {pair}: write it as KEY=VALUE")
        found.setdefault(key, []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in found.items()}


def _handout(credential: Credential, files: ConfigFiles, config: Path, out: str | None) -> Handout:
    credential.require_unused(files)
    path = (
        Path(local_path(out))
        if out
        else config.parent / "profiles" / f"{credential.recipient}.share"
    )
    return Handout(credential.profile(files.settings.public_endpoint), None if out == "-" else path)


def _announce(
    handout: Handout, name: str, registry: Registry, settings: Settings, as_json: bool
) -> None:
    saved = registry.read(name)
    tables = (
        f"{share.name}.{schema.name}.{table.name}"
        for share in settings.shares
        if share.name in saved.shares
        for schema in share.schemas
        for table in schema.tables
    )
    handout.announce(summary_of(name, saved), next(tables, "SHARE.SCHEMA.TABLE"), as_json)
    if not settings.public_url and settings.host == "localhost":
        click.echo(
            "\nThe profile names localhost. For outside recipients, set publicUrl.", err=True
        )
