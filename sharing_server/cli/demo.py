"""`sharing-server demo`"""

import shlex
import sys
from pathlib import Path

import click

from sharing_server.cli.launch import launch
from sharing_server.cli.options import listen_option, port_option
from sharing_server.cli.quick_config import STATE_DIR, hand_out_profile, quick_config
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.demo.tables import build_tables, keep_ordering

_PROFILE = Path("profiles/demo.share")


@click.command()
@listen_option
@port_option
def demo(listen: str | None, port: int | None) -> None:
    """Make sample tables and a profile, and serve them."""
    folder = STATE_DIR.absolute() / "demo"
    tables = build_tables(folder)
    schema = {
        "name": "shop",
        "tables": [{"name": table.name, "location": str(table)} for table in tables],
        "tableDefaults": {"historyShared": True},
    }
    settings = Settings.from_values(quick_config("demo", schema, listen, port), Path.cwd())
    launch(ConfigFiles(settings), _announce, lambda _: keep_ordering(folder / "orders"))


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
