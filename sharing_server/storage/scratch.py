"""Temporary files on this machine's disk."""

import tempfile
from pathlib import Path
from typing import BinaryIO


def scratch_file(folder: Path) -> BinaryIO:
    """Opens a file without a name, so that not even SIGKILL leaves it behind."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)
