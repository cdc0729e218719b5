"""Options that several commands have."""

from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)

config_option = click.option(
    "-c", "--config", type=FILE, default="config.yaml", show_default=True, help="The config file."
)
listen_option = click.option("--listen", metavar="ADDRESS", help="The address to bind.")
port_option = click.option(
    "--port", type=click.IntRange(0, 65535), help="The port to bind; 0 picks a free one."
)
