"""`sharing-server demo`"""

from pathlib import Path

import click

from sharing_server.cli.launch import launch
from sharing_server.cli.options import listen_option, port_option
from sharing_server.cli.quick_config import STATE_DIR, hand_out_profile, quick_config
from sharing_server.config.settings import Settings
from sharing_server.demo.tables import build_tables

_PROFILE = Path("profiles/demo.share")


@click.command()
@listen_option
@port_option
def demo(listen: str | None, port: int | None) -> None:
    """Make sample tables and a profile, and serve them."""
    tables = build_tables(STATE_DIR.absolute() / "demo")
    schema = {
        "name": "shop",
        "tables": [{"name": table.name, "location": str(table)} for table in tables],
        "tableDefaults": {"historyShared": True},
    }
    launch(Settings.from_values(quick_config("demo", schema, listen, port), Path.cwd()), _announce)


async def _announce(settings: Settings) -> None:
    hand_out_profile(settings, _PROFILE, "demo.shop.sales")
    click.echo(
        "delta_sharing.load_as_pandas(profile + '#demo.shop.customers', version=1)\n"
        "delta_sharing.load_table_changes_as_pandas("
        "profile + '#demo.shop.customers', starting_version=1, use_delta_format=True)\n"
    )
