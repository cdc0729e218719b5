"""Temporary files on this machine's disk."""

import errno
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

LEFT_FREE_BYTES = 64 << 20
"""What files that can be done without leave of a disk, for the database and the audit log."""


def scratch_file(folder: Path) -> BinaryIO:
    """Opens a file without a name, so that not even SIGKILL leaves it behind."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def write_sparing_the_disk(file: BinaryIO, content: bytes | memoryview) -> None:
    """Writes to a scratch file, or raises OSError if that would leave the database no room."""
    if shutil.disk_usage(file.fileno()).free < len(content) + LEFT_FREE_BYTES:
        raise OSError(errno.ENOSPC, "the disk of stateDir is nearly full")
    file.write(content)
