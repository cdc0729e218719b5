"""A process that runs the command of `follow --exec`, and ends all of it when `follow` ends.

`follow` could not do that itself once it is killed. This file is run as the leader of a new
session, with a socket whose other end `follow` holds. To start quickly, it imports only the
standard library.
"""

import ctypes
import fcntl
import os
import select
import signal
import sys
import time
from contextlib import suppress

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

_GRACE_SECONDS = 5
_SECONDS_BETWEEN_LOOKS = 0.01
_PR_SET_CHILD_SUBREAPER = 36


def supervise(command: str, lifeline: int, lock: int) -> None:
    """Runs a shell command until it exits or `lifeline` is shut, and writes its status to that.

    The command inherits `lock`, which thus stays held even if this process is killed too.
    """
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":  # Orphans come here, as a container may have nobody to reap them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: signals.append(number))
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    arguments = ["/bin/sh", "-c", command]
    shell = os.posix_spawn(
        "/bin/sh", arguments, os.environ, setpgroup=0, setsigdef=ignored_by_python
    )
    while (status := _reap().get(shell)) is None:
        if signals or select.select([lifeline], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            status = -signal.SIGTERM
            break
    if status:  # The batch will be given again, so nothing may go on loading it.
        end_session(os.getpid())
        _reap()
    fcntl.flock(lock, fcntl.LOCK_UN)
    with suppress(BrokenPipeError):
        os.write(lifeline, str(status).encode())


def end_session(leader: int) -> None:
    """Ends all of a session but its leader: by SIGTERM, and what outlasts that by SIGKILL.

    The shell's process group would not do, as programs such as `timeout` start their own.
    """
    _send(signal.SIGTERM, _groups_in(leader))
    _send(signal.SIGCONT, _groups_in(leader))
    deadline = time.monotonic() + _GRACE_SECONDS
    while groups := _groups_in(leader):
        if time.monotonic() > deadline:
            _send(signal.SIGKILL, groups)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _send(number: int, groups: set[int]) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):  # Another user's is waited for.
            os.killpg(group, number)


def _groups_in(leader: int) -> set[int]:
    """Gives the process groups that still run in a session, but for its leader's."""
    groups = set()
    for pid in _all_processes():
        with suppress(OSError):
            if os.getsid(pid) == leader and not _is_zombie(pid):
                groups.add(os.getpgid(pid))
    return groups - {leader}


def _all_processes() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    with os.popen("ps -A -o pid=") as listing:
        return [int(pid) for pid in listing]


def _is_zombie(pid: int) -> bool:
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2].startswith(b"Z")
    with os.popen(f"ps -o stat= -p {pid}") as state:
        return state.read().strip().startswith("Z")


def _reap() -> dict[int, int]:
    """Collects the children that have ended, and gives the status of each."""
    statuses = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return statuses


if __name__ == "__main__":
    supervise(sys.argv[1], lifeline=int(sys.argv[2]), lock=int(sys.argv[3]))
