"""The ledger's entries as a file: in stateDir until the database has them, and in an export."""

import logging
import threading
import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import orjson
from filelock import FileLock

from sharing_server.atomic_files import drafted
from sharing_server.config.folder_watch import stamps_of
from sharing_server.database.ledger import LedgerEntry
from sharing_server.errors import ConfigError

logger = logging.getLogger(__name__)

LEDGER_NAME = "ledger.json"
_FORMAT_VERSION = 1


class LedgerFile:
    """A file of entries that a machine's processes share.

    Where it cannot be written, the entries hold for as long as the process lasts.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content: tuple[int, list[LedgerEntry]] = 0, []
        self._stamp: Hashable = None
        self._reading, self._writing = threading.Lock(), threading.Lock()

    def read(self) -> tuple[int, list[LedgerEntry]]:
        """Gives a number that grows with each write, and the entries."""
        with self._reading:
            if (stamp := stamps_of([self.path])) != self._stamp:
                with suppress(FileNotFoundError, NotADirectoryError):
                    self._content = _parsed(self.path)
                self._stamp = stamp
            return self._content

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._writing, ExitStack() as stack:
            with suppress(OSError):  # Then nobody writes the file either.
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.path.with_suffix(".lock")))
            yield

    def add(self, entries: Iterable[LedgerEntry], *, is_all: bool = True) -> None:
        """Stores entries in place of those with their keys. The caller holds the lock.

        Unless the file `is_all` of the ledger, it must also say which entries no longer hold.
        """
        by_key = {entry[:2]: entry for entry in (*self.read()[1], *entries)}
        self._write([entry for entry in by_key.values() if entry.value is not None or not is_all])

    def discard(self, entries: Iterable[LedgerEntry]) -> None:
        """Drops some entries, unless they have changed since. The caller holds the lock."""
        by_key = {entry[:2]: entry for entry in entries}
        self._write([entry for entry in self.read()[1] if by_key.get(entry[:2]) != entry])

    def _write(self, entries: list[LedgerEntry]) -> None:
        number = max(self.read()[0] + 1, time.time_ns())  # Also after the file was deleted.
        content = {"version": _FORMAT_VERSION, "number": number, "entries": [*map(list, entries)]}
        try:
            with drafted(self.path, mode=0o644) as file:
                file.write(orjson.dumps(content))
        except OSError as error:
            logger.warning(
                "Cannot write %s: %s. A restart would forget what has been ended. "
                "Give stateDir a folder that can be written and that lasts, or set database.",
                self.path,
                error.strerror,
            )
        with self._reading:
            self._content = number, entries


def _parsed(path: Path) -> tuple[int, list[LedgerEntry]]:
    try:
        content = orjson.loads(path.read_bytes())
        if content["version"] != _FORMAT_VERSION:
            raise ValueError(f"it has version {content['version']}; run the release that wrote it")
        return content["number"], [LedgerEntry(*each) for each in content["entries"]]
    except (ValueError, LookupError, TypeError, PermissionError) as error:
        raise ConfigError(
            f"cannot read {path}: {error}. It says what has been ended, so mend it or bring it "
            "back. Without it, unlisted tables and ended grants and secrets could return."
        ) from None
