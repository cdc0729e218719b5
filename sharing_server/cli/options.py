"""Options that several commands have."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from sharing_server.config.values import is_url


def require_local_path(text: str) -> str:
    """Gives an argument that must be a path on this machine, and refuses a URL."""
    if is_url(text):
        raise click.BadParameter(f"{text} is a URL, but this must be a path on this machine.")
    return text


class _LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(require_local_path(str(value)), param, ctx)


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

_TOKEN_VARIABLE = "SHARING_SERVER_ADMIN_TOKEN"


def server_option(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a `server`, which is None if it is to work on the files."""

    @click.option(
        "--server", metavar="URL", help="Act on a running server, through its admin port."
    )
    @click.option(
        "--admin-token",
        envvar=_TOKEN_VARIABLE,
        metavar="TOKEN",
        show_envvar=True,
        help="For --server.",
    )
    @wraps(command)
    def with_client(
        *arguments: Any, server: str | None = None, admin_token: str | None = None, **options: Any
    ) -> None:
        client = None
        if server is not None:
            if not server.startswith(("http://", "https://")):
                raise click.UsageError("--server takes a URL like http://127.0.0.1:8081.")
            token = (admin_token or "").strip()
            if not (token and token.isprintable()):
                raise click.UsageError(f"--server needs an admin's token in {_TOKEN_VARIABLE}.")
            from sharing_server.cli.remote import AdminClient  # It is slow to import.

            client = AdminClient.at(server, token)
        command(*arguments, server=client, **options)

    return with_client
