"""Compares two configs as a server would that had the first, and was given the second."""

from pathlib import Path

from sharing_server.admin.consequences.compare import consequences_of
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.consequences.scope import Scope
from sharing_server.config.document import Origin, read_document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret


def consequences_between(old: Path, new: Path) -> list[Consequence]:
    """Compares two configs, or folders that have one. It needs no secret, store or database.

    They stand for one config at two times, so a relative location means the same in both.
    """
    old, new = (path / "config.yaml" if path.is_dir() else path for path in (old, new))
    before, after = (_state_of(path, new.absolute().parent) for path in (old, new))
    return consequences_of(before, after, Scope.of_files(before, after))


def _state_of(path: Path, base: Path) -> ServerState:
    files = ConfigFiles.open(path, with_secrets=False)
    if files.faults:
        raise ConfigError("\n".join(map(str, files.faults.values())))
    shares = read_document(path, Settings, Origin(base, with_secrets=False)).shares
    settings = files.settings.model_copy(update={"shares": shares})
    return ServerState.build(settings, files.recipients, Keyring([new_secret()]))
