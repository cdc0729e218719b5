"""The command `sharing-server demo`, which serves sample tables."""

import shlex
import sys
from pathlib import Path

import click

from sharing_server.access.admins import Admin
from sharing_server.api.server import run
from sharing_server.cli.command_state import CommandState
from sharing_server.cli.launch import launch
from sharing_server.cli.options import listen_option, port_option
from sharing_server.cli.quick_config import STATE_DIR, hand_out_profile, quick_config
from sharing_server.config.admin import SQLITE
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.console.portal.page_request import PORTAL_ROUTE
from sharing_server.console.provider.sign_in import sign_in_link
from sharing_server.demo.sharing import add_partners, follow_orders
from sharing_server.demo.tables import build_tables, keep_ordering
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import kept_secret

_PROFILE = Path("profiles/demo.share")
_ADMIN = Admin("demo", "admin")


@click.command()
@listen_option
@port_option
@click.option(
    "--admin-port", type=click.IntRange(0, 65535), default=0, help="The console's. [default: any]"
)
def demo(listen: str | None, port: int | None, admin_port: int = 0) -> None:
    """Make sample tables, recipients and a profile, and serve them with the console."""
    folder = STATE_DIR.absolute() / "demo"
    tables = build_tables(folder)
    schema = {
        "name": "shop",
        "tables": [{"name": table.name, "location": str(table)} for table in tables],
        "tableDefaults": {"historyShared": True},
    }
    values = quick_config("demo", schema, listen, port)
    values["authorization"]["shares"] = ["demo"]
    admin = {"name": _ADMIN.name, "role": _ADMIN.role, "token": kept_secret(folder / "admin-token")}
    values |= {
        "database": f"{SQLITE}{folder / 'admin.sqlite'}",  # Not the one that `serve` would use.
        "admin": {"port": admin_port, "tokens": [admin], "allowedLocations": [str(folder)]},
        "maskKey": kept_secret(folder / "mask-key"),
        "portal": {"name": "Demo shop", "profileFile": _PROFILE.name},
    }
    files = ConfigFiles(Settings.from_values(values, Path.cwd()))
    token = kept_secret(folder / "acme-token")
    run(CommandState(files).administration.apply("demo", lambda c: add_partners(c, folder, token)))
    launch(
        files,
        _announce,
        lambda _: keep_ordering(folder / "orders"),
        lambda settings: follow_orders(settings.public_endpoint, token),
    )


async def _announce(settings: Settings) -> None:
    hand_out_profile(settings, _PROFILE, "demo.shop.sales")
    click.echo(
        "delta_sharing.load_as_pandas(profile + '#demo.shop.customers', version=1)\n"
        "delta_sharing.load_table_changes_as_pandas("
        "profile + '#demo.shop.customers', starting_version=1)\n\n"
        "To watch orders come and go, in another terminal:\n\n"
        + shlex.join(
            [
                sys.executable,
                "-m",
                "sharing_server",
                "follow",
                f"{_PROFILE.absolute()}#demo.shop.orders",
            ]
        )
        + "\n"
    )
    state = ServerState.build(settings, {}, Keyring.from_settings(settings))
    click.echo(
        f"The portal takes that profile: {settings.public_endpoint}{PORTAL_ROUTE}/\n"
        f"The console takes the token in {STATE_DIR}/demo/admin-token. This link signs in once:\n\n"
        f"{sign_in_link(state, _ADMIN)}\n"
    )
