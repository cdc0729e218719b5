"""Says whether a disk has room for records, which must not crowd out a revocation."""

import shutil
from pathlib import Path

_LEFT_FREE_BYTES = 32 << 20  # Less than the index leaves, so that a cache gives way first.


def has_room_for_records(folder: Path, size: int) -> bool:
    """Whether some more bytes would leave free 32 MiB, or an eighth of a smaller disk. Blocks."""
    disk = shutil.disk_usage(folder)
    # Some network filesystems give no size at all.
    return not disk.total or disk.free - size >= min(_LEFT_FREE_BYTES, disk.total // 8)
