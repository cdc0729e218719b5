"""The command of `follow --exec`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

from sharing_server.errors import FollowError
from sharing_server.follow.windows import VersionWindow
from sharing_server.rows.json_lines import write_rows


class Loader:
    """A shell command that takes one batch of JSON lines on its standard input."""

    def __init__(self, command: str, checkpoint: Path | None) -> None:
        self._command = command
        self._lock_path = checkpoint and checkpoint.with_name(f".{checkpoint.name}.exec.lock")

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
        """Runs the command, and gives its exit status."""
        if sys.platform == "win32":  # It has no sessions to supervise.
            return subprocess.call(self._command, shell=True, stdin=lines, env=env)
        from sharing_server.follow.supervised_command import run_supervised

        return run_supervised(self._command, lines, env, self._lock_path)
