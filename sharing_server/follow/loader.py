"""The command of `follow --exec`."""

import os
import signal
import subprocess
import sys
import tempfile
from typing import IO

from sharing_server.errors import FollowError
from sharing_server.follow.windows import VersionWindow
from sharing_server.rows.json_lines import write_rows


class Loader:
    """A shell command that takes one batch of JSON lines on its standard input."""

    def __init__(self, command: str) -> None:
        self._command = command

    def load(self, window: VersionWindow) -> None:
        """Runs the command on a window's rows, and raises if it fails.

        The batch is whole before the command starts: a pipe cut short would look complete.
        """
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
            status = self._run(lines, os.environ | about)
        if status:
            how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
            raise FollowError(
                f"The command {how}, so the checkpoint stays before version {window.first}."
            )

    def _run(self, lines: IO[bytes], env: dict[str, str]) -> int:
        """Runs the command, and gives its exit status.

        SIGTERM ends the command first, or a restart could run a second one beside it.
        """
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with subprocess.Popen(self._command, shell=True, stdin=lines, env=env) as command:
                try:
                    return command.wait()
                finally:
                    command.terminate()
        finally:
            signal.signal(signal.SIGTERM, before)
