"""Says whether a disk has room for what must not crowd out a revocation."""

import shutil
from pathlib import Path

_LEFT_BY_RECORDS = 32 << 20
_LEFT_BY_CACHES = 64 << 20  # More, so that what can be made again gives way first.


def has_room_for_records(folder: Path, size: int) -> bool:
    """Whether some more bytes would leave free 32 MiB, or an eighth of a smaller disk. Blocks."""
    return _leaves(folder, size, _LEFT_BY_RECORDS, 8)


def has_room_for_a_cache(place: Path | int, size: int) -> bool:
    """Whether they would leave 64 MiB, or a quarter, where a folder or an open file is. Blocks."""
    return _leaves(place, size, _LEFT_BY_CACHES, 4)


def _leaves(place: Path | int, size: int, most: int, fraction: int) -> bool:
    disk = shutil.disk_usage(place)
    # Some network filesystems give no size at all.
    return not disk.total or disk.free - size >= min(most, disk.total // fraction)
