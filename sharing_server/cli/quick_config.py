"""The config that `demo` and `serve PATH` make up, and how to connect to what it serves."""

from pathlib import Path
from typing import Any

import click

from sharing_server.access.profiles import bearer_profile, with_doors, write_profile
from sharing_server.config.settings import CONFIG_VERSION, Settings
from sharing_server.tokens.secrets import kept_secret

STATE_DIR = Path(".sharing-server")

_LOOPBACK = "127.0.0.1"
_PORT = 8080


def quick_config(
    share: str, schema: dict[str, Any], listen: str | None, port: int | None
) -> dict[str, Any]:
    """Gives a config that shares one schema, behind a token that survives restarts."""
    token_file = STATE_DIR.absolute() / "token"
    kept_secret(token_file)
    return {
        "version": CONFIG_VERSION,
        "host": _LOOPBACK if listen in (None, "0.0.0.0", "::") else listen,
        "listen": listen or _LOOPBACK,
        "port": _PORT if port is None else port,
        "stateDir": str(STATE_DIR.absolute()),
        "authorization": {"bearerToken": f"${{file:{token_file}}}"},
        "shares": [{"name": share, "schemas": [schema]}],
    }


def hand_out_profile(settings: Settings, path: Path, table: str) -> None:
    """Writes the default recipient's profile, and prints how to read a table with it."""
    assert settings.authorization
    token = settings.authorization.bearer_token.get_secret_value()
    write_profile(path, with_doors(bearer_profile(settings.public_endpoint, token), settings.doors))
    click.echo(
        f"\nWrote the profile {path}. In Python, after `pip install delta-sharing`:\n\n"
        "import delta_sharing\n"
        f"profile = {str(path.absolute())!r}\n"
        "delta_sharing.SharingClient(profile).list_all_tables()\n"
        f"delta_sharing.load_as_pandas(profile + {'#' + table!r})"
    )
