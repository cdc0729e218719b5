"""Where audit records go: a file that may be rotated, or standard output. All here blocks."""

import errno
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

from sharing_server.disk_room import has_room_for_records
from sharing_server.telemetry.audit_rotation import AuditRotation

logger = logging.getLogger(__name__)


class AuditSink:
    """A writer of audit records. Each ends up as a whole line, or else in the server's log."""

    def __init__(self, path: Path | None, most_bytes: int) -> None:
        """Opens a file to append to, or standard output if the path is None.

        A plain file is rotated within `most_bytes`, unless that is 0.
        """
        self._path = path
        self._descriptor = _open(path) if path else sys.stdout.fileno()
        self._ends_midline = path is not None and _ends_midline(path)
        self._folder = path.resolve().parent if path and path.is_file() else None
        is_rotated = most_bytes and self._folder and path and not path.is_symlink()
        self._rotation = AuditRotation(path, most_bytes) if path and is_rotated else None

    def write(self, lines: bytes) -> None:
        written = 0
        try:
            if self._rotation:
                self._rotation.make_room(len(lines))
            self._follow_rotation()
            if self._folder and not has_room_for_records(self._folder, len(lines)):
                raise OSError(errno.ENOSPC, "its disk is nearly full")
            if self._ends_midline:
                os.write(self._descriptor, b"\n")
                self._ends_midline = False
            while written < len(lines):
                written += os.write(self._descriptor, lines[written:])
        except OSError as error:
            whole = lines.rfind(b"\n", 0, written) + 1
            if written > whole:
                self._ends_midline = not self._take_back(written - whole)
            for line in lines[whole:].splitlines():
                log_instead(line, error.strerror or str(error))

    def _take_back(self, count: int) -> bool:
        """Cuts off part of a line, unless this is a pipe or another worker has written since."""
        with suppress(OSError):
            end = os.lseek(self._descriptor, 0, os.SEEK_CUR)
            if end == os.fstat(self._descriptor).st_size:
                os.ftruncate(self._descriptor, end - count)
                os.lseek(self._descriptor, 0, os.SEEK_END)
                return True
        return False

    def _follow_rotation(self) -> None:
        if self._path and not _is_same_file(self._path, self._descriptor):
            old, self._descriptor = self._descriptor, _open(self._path)
            self._ends_midline = False  # If it seems to, another worker is just writing.
            os.close(old)


def log_instead(line: bytes, reason: str) -> None:
    """Puts a record that cannot be written to the audit log into the server's log."""
    logger.error("Cannot write the audit log (%s): %s", reason, line.decode().rstrip())


def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _is_same_file(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def _ends_midline(path: Path) -> bool:
    """Whether a file ends within a line, as after a crash.

    The next record must not be joined to what is left of the last.
    """
    with suppress(OSError):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read() != b"\n"
    return False
