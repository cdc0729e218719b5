"""Shows how far long work has come, on one line of a terminal."""

import shutil
import threading
import time
from typing import ClassVar, Self, TextIO

_QUIET_SECONDS = 0.5
_SECONDS_BETWEEN_UPDATES = 0.1
_ERASE_REST_AND_RETURN = "\x1b[K\r"


class Progress:
    """Counts the bytes of one task. Work that is done in a moment shows nothing."""

    terminal: ClassVar[TextIO | None] = None
    """The terminal to write to.

    Only the command sets it, so a program that calls `changes` is not disturbed.
    """

    def __init__(self, task: str, total_bytes: int) -> None:
        self._task = "".join(filter(str.isprintable, task))
        self._total, self._done = total_bytes, 0
        self._next_update, self._is_shown = time.monotonic() + _QUIET_SECONDS, False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._next_update = float("inf")
            if self._is_shown:
                self._show("")

    def advance(self, count: int) -> None:
        with self._lock:
            self._done = min(self._total, self._done + count)  # A retry counts its bytes twice.
            if self.terminal and time.monotonic() >= self._next_update:
                self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
                amounts = f"{self._done / 1e6:,.1f} of {self._total / 1e6:,.1f} MB"
                self._show(f"{self._done / max(1, self._total):4.0%}  {amounts}  {self._task}")

    def _show(self, line: str) -> None:
        if self.terminal:
            self._is_shown = True
            self.terminal.write(line[: shutil.get_terminal_size().columns - 1])
            self.terminal.write(_ERASE_REST_AND_RETURN)
            self.terminal.flush()
