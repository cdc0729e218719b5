"""The command `sharing-server serve`, which runs the server."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from sharing_server.api.server import run
from sharing_server.atomic_files import write_atomically
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.cli.launch import launch
from sharing_server.cli.options import FILE, listen_option, port_option
from sharing_server.cli.quick_config import STATE_DIR, hand_out_profile, quick_config
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.config.values import is_url
from sharing_server.config.yaml_text import yaml_text
from sharing_server.database.revision import EMPTY
from sharing_server.errors import ConfigError
from sharing_server.shares.share import SharedTable
from sharing_server.shares.share_index import Shares

_TABLES_TO_LIST = 20


@click.command()
@click.argument("paths", nargs=-1)
@click.option("-c", "--config", type=FILE, help="The config file.")
@listen_option
@port_option
@click.option("--workers", type=click.IntRange(1), default=1, help="How many processes serve.")
@click.option("--state-dir", metavar="FOLDER", help="With --config: overrides stateDir.")
@click.option("--public-url", metavar="URL", help="Where recipients reach this server.")
@click.option("--proxy", is_flag=True, help="With PATHS: stream cloud files through this server.")
@click.option("--no-history", is_flag=True, help="With PATHS: share only the latest versions.")
@click.option("--save-config", type=FILE, help="With PATHS: also write the config to a new file.")
def serve(
    paths: Sequence[str],
    config: Path | None,
    listen: str | None,
    port: int | None,
    workers: int,
    state_dir: str | None,
    public_url: str | None,
    proxy: bool,
    no_history: bool,
    save_config: Path | None,
) -> None:
    """Serve the shares of a config file, or the Delta tables in PATHS.

    Each of PATHS is a table or a folder of tables, on disk or in a store. They are shared as
    share.default.<folder>, on this machine only unless --listen says otherwise.
    """
    if bool(paths) == bool(config):
        raise click.UsageError("Give either --config FILE or the paths of tables to share.")
    if config:
        if proxy or no_history or save_config:
            raise click.UsageError("--proxy, --no-history and --save-config go with PATHS.")
        flags = {"listen": listen, "port": port, "publicUrl": public_url, "stateDir": state_dir}
        launch(ConfigFiles.open(config, flags), workers=workers)
        return

    if state_dir:
        raise click.UsageError("--state-dir goes with --config.")
    values = _config_for(paths, listen, port, public_url, proxy, history=not no_history)
    settings = Settings.from_values(values, Path.cwd())
    tables = run(_tables_in(settings))
    if save_config:
        _save(values, save_config)
    launch(ConfigFiles(settings), partial(_announce, tables), workers=workers)


def _config_for(
    paths: Sequence[str],
    listen: str | None,
    port: int | None,
    public_url: str | None,
    proxy: bool,
    history: bool,
) -> dict[str, Any]:
    urls = [path for path in paths if "://" in path]
    places = [path if is_url(path) else str(Path(path).expanduser().absolute()) for path in paths]
    schema = {"name": "default", "discover": places, "tableDefaults": {"historyShared": history}}
    values = quick_config("share", schema, listen, port)
    if public_url:
        values["publicUrl"] = public_url
    if proxy:
        values["storage"] = [{"prefix": url, "proxy": True} for url in urls]
    return values


async def _tables_in(settings: Settings) -> list[SharedTable]:
    schema = Shares(settings, TableRegistry(settings), EMPTY)["share"].schemas["default"]
    tables = await schema.tables()
    if schema.faults:
        raise schema.faults[0]
    if empty := [str(root) for root, found in schema.found.items() if not found]:
        raise ConfigError(f"no Delta table (a folder with _delta_log) in {', '.join(empty)}")
    if not tables:
        raise ConfigError("the tables' names clash; name them in a config file")
    return tables


def _save(values: dict[str, Any], path: Path) -> None:
    text = yaml_text(values)
    try:
        write_atomically(path, text, replace=False, mode=0o644)
    except FileExistsError:
        raise ConfigError(f"{path} exists already. Serve it with --config, or remove it.") from None
    click.echo(f"Wrote {path}. Next time, run: sharing-server serve --config {path}")


async def _announce(tables: Sequence[SharedTable], settings: Settings) -> None:
    for table in tables[:_TABLES_TO_LIST]:
        click.echo(f"{table}  {table.location}")
    if len(tables) > _TABLES_TO_LIST:
        click.echo(f"and {len(tables) - _TABLES_TO_LIST} more tables")
    if tables[0].options.shares_history:
        click.echo("Earlier versions are shared too; --no-history shares only the latest.")
    hand_out_profile(settings, STATE_DIR / "default.share", str(tables[0]))
