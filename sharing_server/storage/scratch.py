"""Temporary files on this machine's disk."""

import errno
import tempfile
from pathlib import Path
from typing import BinaryIO

from sharing_server.disk_room import has_room_for_a_cache


def scratch_file(folder: Path) -> BinaryIO:
    """Opens a file without a name, so that not even SIGKILL leaves it behind."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def write_sparing_the_disk(file: BinaryIO, content: bytes | memoryview) -> None:
    """Writes to a scratch file, or raises OSError if that would leave the database no room."""
    if not has_room_for_a_cache(file.fileno(), len(content)):
        raise OSError(errno.ENOSPC, "the disk of stateDir is nearly full")
    file.write(content)
