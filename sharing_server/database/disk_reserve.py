"""Holds back some of SQLite's disk, so that changes can be stored after others have filled it."""

import logging
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

_ONE_CHANGE_BYTES = 256 << 10
_RESERVE_BYTES = 16 * _ONE_CHANGE_BYTES


class DiskReserve:
    """A file beside the database, which only takes up space. All methods block."""

    def __init__(self, database_file: Path) -> None:
        self._path = database_file.with_name(f"{database_file.name}.reserve")

    def make_room(self) -> None:
        """Gives up enough for one change if the disk is full, and takes it back once it is not."""
        with suppress(OSError):  # The transaction will say what is wrong.
            disk, held = shutil.disk_usage(self._path.parent), self._held()
            wanted = min(_RESERVE_BYTES, disk.total // 16)
            if disk.total and disk.free < _ONE_CHANGE_BYTES and held:
                os.truncate(self._path, max(0, held - _ONE_CHANGE_BYTES))
                logger.warning("The disk of %s is full. Changes are using it up.", self._path)
            elif held < wanted and disk.free > 2 * wanted:
                with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(random.randbytes(wanted))  # Zeros might be compressed away.

    def is_exhausted(self) -> bool:
        """Whether neither the disk nor the reserve has room for one more change."""
        with suppress(OSError):
            disk = shutil.disk_usage(self._path.parent)
            return bool(disk.total) and disk.free + self._held() < _ONE_CHANGE_BYTES
        return False

    def _held(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0
