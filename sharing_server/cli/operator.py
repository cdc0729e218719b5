"""The state with which an operator's command reads tables, beside any running server."""

from pathlib import Path

from sharing_server.config.files import ConfigFiles
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret


def operator_state(config: Path) -> tuple[ConfigFiles, ServerState]:
    """It waits for copies however long they take, and what it signs is good nowhere else."""
    files = ConfigFiles.open(config, {"rewriteWaitSeconds": 0})
    return files, ServerState.build(files.settings, files.recipients, Keyring([new_secret()]))
