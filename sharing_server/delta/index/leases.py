"""Has Linux hold back whoever would cut a mapped file short, until this process has let go of it.

Reading a map past the end of its file kills the process. Work on the index therefore comes in short
steps, and asks before each whether the file is intact. A lease keeps that answer true for the step.
"""

import asyncio
import os
import signal
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

if sys.platform == "linux":
    import fcntl

_GRACE_SECONDS = 2

_leases: weakref.WeakSet["Lease"] = weakref.WeakSet()


class Lease:
    """A read lease on a file. A writer's `open` or `truncate` waits until it is given up."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self._descriptor, self.folder = descriptor, folder
        self.is_ending = False
        weakref.finalize(self, os.close, descriptor)
        _leases.add(self)

    @classmethod
    def on(cls, file: BinaryIO, folder: Path) -> Self | None:
        """Leases a file that is open for reading. None where the system or the disk has no leases.

        Raises BlockingIOError if somebody has it open for writing.
        """
        if sys.platform != "linux":
            return None
        try:
            # Unlike the default SIGIO, this signal does no harm where nothing handles it.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            raise
        except OSError:
            return None
        return cls(os.dup(file.fileno()), folder)

    @property
    def is_held(self) -> bool:
        """Whether nobody has yet asked to write to the file, or to another in its folder."""
        return (
            not self.is_ending and fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK
        )

    def give_up(self) -> None:
        with suppress(OSError):  # It has been given up before.
            fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def give_way_to_writers() -> None:
    """Has this process give up a lease soon after a writer asks. Otherwise that waits for 45 s."""
    loop = asyncio.get_running_loop()

    def notice() -> None:
        lasting = [lease for lease in list(_leases) if not lease.is_ending]
        # The whole entry is discarded then, and a writer of all its files should wait only once.
        wanted = {lease.folder for lease in lasting if not lease.is_held}
        for lease in lasting:
            if lease.folder in wanted:
                lease.is_ending = True
                loop.call_later(_GRACE_SECONDS, lease.give_up)

    if sys.platform == "linux":
        signal.signal(signal.SIGURG, lambda *_: loop.call_soon_threadsafe(notice))
