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
from sharing_server.database.reads import merged_read
from sharing_server.database.tables import MOST_FIGURE, USAGE_FIGURES, USAGE_KEYS
from sharing_server.database.usage import KIND_OF_REQUEST
from sharing_server.disk_room import has_room_for_records
from sharing_server.errors import LaterFormat

FORMAT_VERSION = 2

# Version 1 was in .json files. Its release may share the folder, and sets others aside as damaged.
_SUFFIXES = (".batch", ".json")
_CLOSED, _OPEN = ".batch", ".open.batch"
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
        for path in self._paths():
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
        path = self._folder / f"{time.time_ns()}-{uuid4().hex}{_CLOSED if was_tried else _OPEN}"
        with self._lock:
            newest = None if was_tried else max(self._folder.glob(f"*{_OPEN}"), default=None)
            if newest and newest.stat().st_size < _MERGED_BYTES:
                with suppress(ValueError, LookupError, TypeError, LaterFormat):  # It stays apart.
                    batch, path = _merged(newest.read_bytes(), batch), newest
            with drafted(path) as file:
                file.write(batch)

    def claimed(self) -> Iterator[Path]:
        """Yields the batches, oldest first, each closed in its turn. One may be gone by then."""
        for path in sorted(self._paths()):
            closed = path.with_name(path.name.replace(".open.", "."))
            if closed != path:
                with self._lock, suppress(FileNotFoundError):  # Another worker was first.
                    path.rename(closed)
            yield closed

    def _paths(self) -> Iterator[Path]:
        return (path for path in self._folder.glob("*") if path.suffix in _SUFFIXES)


def parsed_batch(text: bytes) -> dict[str, Any]:
    """Reads a batch of either version, and gives it as one of the newer."""
    batch: dict[str, Any] = orjson.loads(text)
    if batch["version"] == 1:
        for row in batch["counts"]:
            is_handed_out = row["door"] == "delta-sharing"
            row["data_bytes"] = row["bytes" if is_handed_out else "downloaded_bytes"]
        return batch | {"version": FORMAT_VERSION, "charges": [], "reads": [], "terms": {}}
    if batch["version"] != FORMAT_VERSION:
        raise LaterFormat.of("A batch of usage", batch["version"], FORMAT_VERSION)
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
    reads = {row["id"]: row for row in first["reads"]}
    for row in second["reads"]:
        reads[row["id"]] = merged_read(reads[row["id"]], row) if row["id"] in reads else row
    both = {
        "counts": [*counts.values()],
        "requests": [*requests.values()],
        "charges": [*first["charges"], *second["charges"]],
        "reads": [*reads.values()],
        "terms": first["terms"] | second["terms"],
    }
    return orjson.dumps(first | both)
