"""The batches of usage that wait in stateDir for the database. All here blocks.

A batch is added once, by its id. So more counts may be merged into it only while it is *open*:
until a worker claims it, by a rename, to add it.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import orjson
from filelock import FileLock

from sharing_server.atomic_files import drafted
from sharing_server.database.tables import USAGE_FIGURES, USAGE_KEYS
from sharing_server.database.usage import KIND_OF_REQUEST
from sharing_server.disk_room import has_room_for_records

FORMAT_VERSION = 1
MOST_FIGURE = 1 << 53  # A log can claim any size for its files, and a sum must fit its column.

_OPEN = ".open.json"
_MERGED_BYTES = 1 << 20
_MOST_BYTES = 64 << 20
_LOCK_SECONDS = 2


class UsageSpool:
    """A folder of batches, which a machine's workers share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = FileLock(folder.with_suffix(".lock"), timeout=_LOCK_SECONDS)

    def size(self) -> int:
        total = 0
        for path in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def require_room(self, batch: bytes) -> None:
        """Raises OSError if a batch would make the folder too large, or leave the disk too full."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if self.size() >= _MOST_BYTES or not has_room_for_records(self._folder, len(batch)):
            raise OSError(f"{self._folder} has no room for more")

    def put(self, batch: bytes, *, was_tried: bool) -> None:
        """Keeps a batch: within the newest open one, unless the database may have it already."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{time.time_ns()}-{uuid4().hex}{'.json' if was_tried else _OPEN}"
        with self._lock:
            newest = None if was_tried else max(self._folder.glob(f"*{_OPEN}"), default=None)
            if newest and newest.stat().st_size < _MERGED_BYTES:
                with suppress(ValueError, LookupError, TypeError):  # It will be set aside.
                    batch, path = _merged(newest.read_bytes(), batch), newest
            with drafted(path) as file:
                file.write(batch)

    def claimed(self) -> Iterator[Path]:
        """Yields the batches, oldest first, each closed in its turn. One may be gone by then."""
        for path in sorted(self._folder.glob("*.json")):
            closed = path.with_name(path.name.replace(_OPEN, ".json"))
            if closed != path:
                with self._lock, suppress(FileNotFoundError):  # Another worker was first.
                    path.rename(closed)
            yield closed


def parsed_batch(text: bytes) -> dict[str, Any]:
    batch: dict[str, Any] = orjson.loads(text)
    if batch["version"] != FORMAT_VERSION:
        raise ValueError(f"it has version {batch['version']}")
    return batch


def _merged(earlier: bytes, later: bytes) -> bytes:
    """Gives one batch that adds to the database what two would."""
    first, second = parsed_batch(earlier), parsed_batch(later)
    counts: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in (*first["counts"], *second["counts"]):
        total = counts.setdefault(tuple(row[key] for key in USAGE_KEYS), row)
        if total is not row:
            total |= {name: min(total[name] + row[name], MOST_FIGURE) for name in USAGE_FIGURES}
    by_time = sorted((*first["requests"], *second["requests"]), key=lambda each: each["time"])
    requests = {tuple(each[key] for key in KIND_OF_REQUEST): each for each in by_time}
    return orjson.dumps(first | {"counts": [*counts.values()], "requests": [*requests.values()]})
