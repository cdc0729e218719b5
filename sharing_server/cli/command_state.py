"""The state with which an operator's command works, beside any running server."""

import asyncio
import getpass
import logging
import os
from pathlib import Path

from sharing_server import threads
from sharing_server.admin.administration import Administration
from sharing_server.admin.edits import file_edits
from sharing_server.api.reloading import LOOK_SECONDS
from sharing_server.api.server import run
from sharing_server.cli.summaries import warn_of_outage
from sharing_server.config.files import ConfigFiles
from sharing_server.database.revision import EMPTY
from sharing_server.errors import ConfigError, SharingError
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import new_secret

logger = logging.getLogger(__name__)


class CommandState:
    """Holds a command's state. Without the server's keyring, what it signs is good nowhere else."""

    def __init__(
        self, files: ConfigFiles, keyring: Keyring | None = None, *, reads_database: bool = True
    ) -> None:
        keyring = keyring or Keyring([new_secret()])
        self.state = ServerState.build(files.settings, files.recipients, keyring)
        self.administration = Administration(self, files)
        transactions = self.administration.transactions
        self.state = self.state.with_revision(transactions.with_local_entries(EMPTY))
        if reads_database and self.administration.database.is_in_use:
            run(self.administration.catch_up(seconds=None))

    def notice_edits(self) -> None:
        """Takes on what the files have ended since a server last saw them, and stores nothing."""
        self.state = self.administration.dry_run(file_edits.notice_edits).state

    async def keep_current(self) -> None:
        """Follows the files and the database until it is cancelled. Servers record the edits."""
        await asyncio.gather(self._keep_reading_files(), self.administration.keep_current())

    async def _keep_reading_files(self) -> None:
        files = self.administration.files
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if await threads.blocking(files.refresh):
                # Under the last good settings, changes of recipients still apply.
                for settings in (files.settings, self.state.settings):
                    try:
                        self.state = self.state.updated(settings, files.recipients)
                        break
                    except Exception as error:
                        logger.warning("The last good settings stay in force: %s", error)


def state_for_tables(config: Path, *, with_keys: bool = False) -> CommandState:
    """Opens the state for a command that reads tables.

    It waits for copies however long they take. Only `with_keys` has it the server's signing keys.
    """
    files = ConfigFiles.open(config, {"rewriteWaitSeconds": 0})
    operator = CommandState(files, Keyring.from_settings(files.settings) if with_keys else None)
    operator.notice_edits()
    return operator


def files_and_state(config: Path, *, with_keys: bool = False) -> tuple[ConfigFiles, ServerState]:
    """Gives the files and the state for a command that reads tables."""
    operator = state_for_tables(config, with_keys=with_keys)
    return operator.administration.files, operator.state


def open_administration(config: Path) -> Administration:
    """Opens the administration for a command that needs the database, and no table."""
    return CommandState(ConfigFiles.open_for_database(config)).administration


def state_if_at_hand(config: Path) -> tuple[CommandState | None, bool]:
    """Opens what it can for a command on files, and says whether that includes the database.

    Neither a mistake in the config nor an outage may stop such a command.
    """
    try:
        try:
            files = ConfigFiles.open(config)  # With the secrets that no recipient may have too.
        except ConfigError:
            files = ConfigFiles.open_for_database(config, strict=False)
        operator = CommandState(files, reads_database=False)
    except SharingError as error:
        warn_of_outage(error)
        return None, False
    try:
        if has_database := operator.administration.database.is_in_use:
            run(operator.administration.catch_up(seconds=None))
    except SharingError as error:
        warn_of_outage(error)
        return operator, False
    return operator, has_database


def actor() -> str:
    """Gives the name under which the trail records whoever runs a command."""
    try:
        return f"command:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"command:{os.getuid()}"
