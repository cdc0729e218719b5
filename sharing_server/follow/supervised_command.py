"""Runs the command of `follow --exec` so that two never load for one checkpoint at once."""

import fcntl
import logging
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sharing_server.follow import supervisor

logger = logging.getLogger(__name__)


def run_supervised(
    command: str, lines: IO[bytes], env: dict[str, str], lock_path: Path | None
) -> int:
    """Runs a shell command under a supervisor, and gives its exit status.

    A signal that stops this process ends all of the command's processes first.
    """
    ours, theirs = socket.socketpair()
    with ours, theirs, _locked(lock_path) as lock, _stopping_after(lambda: _shut(ours)):
        passed = theirs.fileno(), lock.fileno()
        arguments = [sys.executable, "-I", "-S", supervisor.__file__, command, *map(str, passed)]
        process = subprocess.Popen(
            arguments, stdin=lines, env=env, pass_fds=passed, start_new_session=True
        )
        theirs.close()
        if process.wait() == 0:
            return int(ours.recv(16))
        supervisor.end_session(process.pid)
        fcntl.flock(lock, fcntl.LOCK_UN)
        return process.returncode


@contextmanager
def _locked(path: Path | None) -> Iterator[IO[bytes]]:
    """Takes the lock that a command holds while it runs. Without a path, no other can want it."""
    with path.open("ab") if path else tempfile.TemporaryFile() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.warning("Waiting for the command of an earlier run to end. It holds %s.", path)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


@contextmanager
def _stopping_after(hurry: Callable[[], None]) -> Iterator[None]:
    """Puts off the exit for a signal until the block is over, and calls `hurry` meanwhile."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        hurry()

    # A signal that is ignored, as under nohup, stays so.
    heeded = [n for n in supervisor.STOP_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        sys.exit(128 + received[0])


def _shut(lifeline: socket.socket) -> None:
    with suppress(OSError):  # The supervisor has ended already.
        lifeline.shutdown(socket.SHUT_WR)
