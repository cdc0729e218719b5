"""The command of `follow --exec`."""

import os
import subprocess
import tempfile

from sharing_server.errors import FollowError
from sharing_server.follow.json_lines import write_rows
from sharing_server.follow.windows import Window


class Loader:
    """A shell command that takes one batch of JSON lines on its standard input."""

    def __init__(self, command: str) -> None:
        self._command = command

    def load(self, window: Window) -> None:
        """The batch is whole before the command starts: a pipe cut short would look complete."""
        with tempfile.TemporaryFile() as lines:
            for rows in window.rows():
                write_rows(rows, lines)
            if not lines.tell():
                return
            lines.seek(0)
            about = {
                "FOLLOW_TABLE": window.remote.name,
                "FOLLOW_FIRST_VERSION": str(window.first),
                "FOLLOW_LAST_VERSION": str(window.last),
            }
            status = subprocess.call(self._command, shell=True, stdin=lines, env=os.environ | about)
        if status:
            how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
            raise FollowError(
                f"The command {how}, so the checkpoint stays before version {window.first}."
            )
