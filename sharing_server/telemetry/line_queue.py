"""Hands lines to a thread that writes them, so that the event loop never waits for a sink."""

import threading
import time
from collections import deque
from collections.abc import Callable

_MOST_WAITING_BYTES = 4 << 20
_REST_SECONDS = 0.02
_IDLE_SECONDS = 5


class LineQueue:
    """A queue of lines to write, bounded in bytes.

    Its thread runs only while there are lines, so it needs no closing.
    """

    def __init__(self, write: Callable[[bytes], None], largest_write: int) -> None:
        """Makes a queue that hands whole lines to `write`, which may block and must not raise."""
        self._write, self._largest_write = write, largest_write
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._writing = b""
        self._has_thread = False
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)

    def put(self, line: bytes) -> bool:
        """Queues a line, and says whether it could.

        It cannot if the sink is too far behind, or the system has no thread to spare.
        """
        with self._lock:
            if self._waiting_bytes + len(line) > _MOST_WAITING_BYTES:
                return False
            if not self._has_thread:
                try:
                    threading.Thread(target=self._run, name="lines", daemon=True).start()
                except RuntimeError:
                    return False
                self._has_thread = True
            if not self._waiting:
                self._changed.notify_all()
            self._waiting.append(line)
            self._waiting_bytes += len(line)
        return True

    def drain(self, seconds: float) -> list[bytes]:
        """Waits for the sink, and takes back the lines that it has not accepted by then."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._writing), seconds)
            left = [*self._writing.splitlines(keepends=True), *self._waiting]
            self._waiting.clear()
            self._waiting_bytes = 0
        return left

    def _run(self) -> None:
        while lines := self._take():
            self._write(lines)
            with self._changed:
                self._writing = b""
                self._changed.notify_all()
            if len(lines) < self._largest_write // 2:
                time.sleep(_REST_SECONDS)  # Under load, many lines share a write.

    def _take(self) -> bytes:
        with self._changed:
            self._has_thread = self._changed.wait_for(lambda: bool(self._waiting), _IDLE_SECONDS)
            lines, room = list[bytes](), self._largest_write
            while self._waiting and (not lines or len(self._waiting[0]) <= room):
                lines.append(self._waiting.popleft())
                room -= len(lines[-1])
            self._writing = b"".join(lines)
            self._waiting_bytes -= len(self._writing)
            return self._writing
