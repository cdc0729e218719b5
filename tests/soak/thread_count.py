"""Counts a process's threads, without those of the pools that follow the highest load so far."""

import threading
from contextlib import suppress
from pathlib import Path

from sharing_server import threads

_OWN_POOLS = [each for each in vars(threads).values() if isinstance(each, threads.Pool)]
# obstore runs on tokio, whose idle threads take turns at the work, and so outlive a burst.
_BOUNDED_POOLS = ("tokio", *(pool._executor._thread_name_prefix for pool in _OWN_POOLS))


def name_threads_for_linux():
    """To `prepare` a process: each of Python's threads has its name under /proc."""
    run = threading.Thread.run

    def run_with_a_name(thread):
        Path("/proc/thread-self/comm").write_text(thread.name)
        run(thread)

    threading.Thread.run = run_with_a_name


def threads_beyond_the_pools(pid):
    """Those of a store or a database count, as each reload may make such pools anew."""
    count = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            count += not (task / "comm").read_text().startswith(_BOUNDED_POOLS)
    return count
