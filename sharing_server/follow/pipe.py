"""The pipe of `follow --checkpoint FILE | loader`, whose reader may die with rows in hand.

A pipe carries no word back. All that can be seen is whether it is empty and still has a reader.
"""

import array
import fcntl
import os
import select
import signal
import stat
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Self

from sharing_server.errors import FollowError
from sharing_server.follow.windows import VersionWindow
from sharing_server.rows.json_lines import write_rows

_SECONDS_BETWEEN_LOOKS = 0.005
_SECONDS_TO_FAIL_ON_THE_LAST_ROW = 0.5
_SECONDS_TO_NOTICE = 0.2


class _ReaderGone(BaseException):
    """Ends whatever the main thread is doing. No handler of ordinary errors takes it for one."""


class Pipe:
    """An output that another process reads: a pipe, or a socket that stands for one."""

    def __init__(self, output: BinaryIO, count_request: int) -> None:
        """Takes the `ioctl` request that counts the bytes which have not been read."""
        self._output = output
        self._count_request = count_request
        self._has_had_rows = False
        self._has_lost_reader = False
        self._is_watched = False
        self._is_interruption_due = False

    @classmethod
    def of(cls, output: BinaryIO) -> Self | None:
        """Gives the pipe that an output is, or None for a file or a terminal."""
        mode = os.fstat(output.fileno()).st_mode
        if stat.S_ISFIFO(mode):
            return cls(output, termios.FIONREAD)
        if stat.S_ISSOCK(mode) and sys.platform == "linux":
            return cls(output, termios.TIOCOUTQ)
        return None

    def load(self, window: VersionWindow) -> None:
        """Writes a window's rows, and returns once a reader that still lives has taken them all.

        The last row waits until the others are read. A reader with a buffer takes many rows at
        once, and only by coming back for more shows that it has got through them.
        """
        last_row = None
        for rows in window.rows():
            if last_row is not None:
                write_rows(last_row, self._output)
            write_rows(rows[:-1], self._output)
            last_row = rows[-1:]
        if last_row is not None:
            self._has_had_rows = True
            self._wait_until_drained()
            write_rows(last_row, self._output)
        self._wait_until_drained()

    @contextmanager
    def watched(self, rewind: Callable[[], None]) -> Iterator[None]:
        """Runs a block for as long as the reader lives. If that goes first, it rewinds and fails.

        It must be entered on the main thread, and calls `rewind` from another too.
        """
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            # Ctrl-C ends the reader too, which would go first if this process took its time.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGPIPE, self._interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE])  # A parent can block it.
        try:
            try:  # An interruption may come as late as this statement's own ending.
                self._is_watched = True
                threading.Thread(target=self._watch, args=[rewind], daemon=True).start()
                yield
            except ConnectionError:
                self._has_lost_reader = True
            finally:
                self._is_watched = False
        finally:
            self._is_watched = False
            if self._reader_goes(_SECONDS_TO_FAIL_ON_THE_LAST_ROW if self._has_had_rows else 0):
                rewind()
                self._discard_the_rest()
                raise FollowError(
                    "The reader of standard output has gone, and may not have loaded its rows. "
                    "The checkpoint is back where this run began."
                ) from None

    def _watch(self, rewind: Callable[[], None]) -> None:
        """Rewinds as soon as the reader has gone, since this process may be stopped next.

        It then interrupts the main thread, unless that has noticed by itself.
        """
        self._reader_goes(None)
        if self._is_watched:
            with suppress(OSError):  # The main thread tries again, and reports it.
                rewind()
        time.sleep(_SECONDS_TO_NOTICE)
        while self._is_watched:  # Python swallows an exception that lands in a finalizer.
            self._is_interruption_due = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGPIPE)
            time.sleep(1)

    def _interrupt(self, *_: object) -> None:
        if self._is_watched and self._is_interruption_due:  # A closed connection sends SIGPIPE too.
            self._is_interruption_due = False
            raise _ReaderGone

    def _wait_until_drained(self) -> None:
        while True:
            unread = array.array("i", [0])
            fcntl.ioctl(self._output, self._count_request, unread)
            # After the count, as a socket is also emptied by its reader's end.
            if self._reader_goes(_SECONDS_BETWEEN_LOOKS if unread[0] else 0):
                raise _ReaderGone
            if not unread[0]:
                return

    def _reader_goes(self, seconds: float | None) -> bool:
        """Whether the reader has gone, or goes within some seconds. None waits without end."""
        poll = select.poll()
        poll.register(self._output, select.POLLERR | select.POLLHUP)
        if not self._has_lost_reader and poll.poll(None if seconds is None else 1000 * seconds):
            self._has_lost_reader = True  # A named pipe's next reader does not make up for it.
        return self._has_lost_reader

    def _discard_the_rest(self) -> None:
        """Drops what is still buffered, which Python would fail to write as it exits."""
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._output.fileno())
