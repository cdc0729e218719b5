"""Options that several commands have."""

from pathlib import Path
from typing import Any

import click

from sharing_server.config.values import is_url


def local_path(text: str) -> str:
    if is_url(text):
        raise click.BadParameter(f"{text} is a URL, but this must be a path on this machine.")
    return text


class _LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(local_path(str(value)), param, ctx)


FILE = _LocalPath(dir_okay=False, path_type=Path)
FOLDER = _LocalPath(file_okay=False, path_type=Path)

config_option = click.option(
    "-c", "--config", type=FILE, default="config.yaml", show_default=True, help="The config file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
listen_option = click.option("--listen", metavar="ADDRESS", help="The address to bind.")
port_option = click.option(
    "--port", type=click.IntRange(0, 65535), help="The port to bind; 0 picks a free one."
)
