"""Compares two configs as a server would that had the first, and was given the second."""

from pathlib import Path

from sharing_server.admin.consequences.compare import consequences_of
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.consequences.scope import Scope
from sharing_server.config.files import ConfigFiles
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret


def consequences_between(old: Path, new: Path) -> list[Consequence]:
    """Each is a config, or a folder that has one. It needs no secret, store or database."""
    before, after = _state_of(old), _state_of(new)
    return consequences_of(before, after, Scope.of_files(before, after))


def _state_of(path: Path) -> ServerState:
    files = ConfigFiles.open(path / "config.yaml" if path.is_dir() else path, with_secrets=False)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))
    return ServerState.build(files.settings, files.recipients, Keyring([new_secret()]))
