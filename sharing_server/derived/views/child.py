"""The child process in which DuckDB computes. It does one task at a time, until its parent goes.

Its standard input is a socket, on which each message is a pickle after its length.
"""

import os
import pickle
import queue
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any

import pyarrow as pa

from sharing_server.derived.views.children import LENGTH_BYTES, OUT_OF_MEMORY, Order, framed
from sharing_server.derived.views.engine import duck_engine
from sharing_server.derived.views.failures import cause_of
from sharing_server.errors import SharingError, Unavailable

_NICENESS = 10
_LOOK_SECONDS = 0.1
_BYTES_BESIDE_DUCKDB = 1 << 30


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(_NICENESS)
    parent, orders = socket.socket(fileno=0), queue.SimpleQueue[Order]()
    threading.Thread(target=_receive, args=(parent, orders), daemon=True).start()
    while True:
        parent.sendall(framed(_outcome(orders.get())))
        pa.default_memory_pool().release_unused()


def _receive(parent: socket.socket, orders: "queue.SimpleQueue[Order]") -> None:
    """Passes orders on, and ends the process once the parent is gone, even during a task."""
    try:
        stream = parent.makefile("rb")
        while header := stream.read(LENGTH_BYTES):
            orders.put(pickle.loads(stream.read(int.from_bytes(header))))
    finally:
        os._exit(0)


def _outcome(order: Order) -> tuple[str, Any]:
    is_done = threading.Event()
    if sys.platform == "linux":
        most = order.memory_bytes + _BYTES_BESIDE_DUCKDB
        threading.Thread(target=_guard_memory, args=(most, is_done), daemon=True).start()
    try:
        with (
            order.keys.opened(order.scratch) as access,
            duck_engine(access, order.memory_bytes) as engine,
        ):
            return "done", order.task.run(engine)
    except SharingError as error:
        return "interrupted" if isinstance(error, Unavailable) else "failed", cause_of(error)
    except Exception as error:
        return "failed", repr(error)
    finally:
        is_done.set()


def _guard_memory(most_bytes: int, is_done: threading.Event) -> None:
    """Ends the process if it outgrows its memory, as DuckDB does not count single values."""
    while not is_done.wait(_LOOK_SECONDS):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        if pages * os.sysconf("SC_PAGE_SIZE") > most_bytes:
            os._exit(OUT_OF_MEMORY)


if __name__ == "__main__":
    main()
