"""Runs tasks in child processes, so that no query can take the server's memory or end it.

A child is kept for a while after a task, since starting one takes longer than most refreshes.
"""

import asyncio
import pickle
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast
from uuid import uuid4

from filelock import FileLock, Timeout

from sharing_server import threads
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.derived.views.failures import ViewFailure, ViewInterrupted
from sharing_server.derived.views.store_access import StoreKeys
from sharing_server.derived.views.tasks import EngineTask
from sharing_server.errors import OutOfResources

T = TypeVar("T")

LENGTH_BYTES = 8
OUT_OF_MEMORY = 75
"""The exit status of a child that has outgrown its memory."""
MOST_CHILDREN = 3
_IDLE_SECONDS = 90
_REAPING_SECONDS = 0.1


@dataclass(frozen=True)
class Order:
    """A task, with what the child needs for it."""

    task: EngineTask[Any]
    keys: StoreKeys
    scratch: Path
    memory_bytes: int


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


class _Child:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "sharing_server.derived.views.child"]
            self.process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL
            )
        self.used_at = time.monotonic()

    async def outcome_of(self, order: Order) -> tuple[str, Any]:
        message = await threads.compute(framed, order)
        reader, writer = await asyncio.open_connection(sock=self._socket.dup())
        try:
            writer.write(message)
            length = int.from_bytes(await reader.readexactly(LENGTH_BYTES))
            return cast(tuple[str, Any], pickle.loads(await reader.readexactly(length)))
        except (asyncio.IncompleteReadError, ConnectionError):
            if (status := await threads.blocking(self.process.wait)) == OUT_OF_MEMORY:
                raise ViewFailure("it needs far more memory than viewMemoryBytes") from None
            raise ViewInterrupted(f"the process that computed it ended with {status}") from None
        finally:
            writer.close()

    def end(self) -> None:
        self._socket.close()
        self.process.kill()
        self._reap()

    def _reap(self) -> None:
        """Never waits: on a busy machine, a process of low priority is slow even to die."""
        if self.process.poll() is None:
            asyncio.get_running_loop().call_later(_REAPING_SECONDS, self._reap)


_idle: list[_Child] = []
_places = asyncio.Semaphore(MOST_CHILDREN)


async def run_in_a_child(
    tables: TableRegistry, task: EngineTask[T], seconds: float | None = None
) -> T:
    """Gives a task's result, within so many seconds or else `viewTimeoutSeconds`."""
    if find_spec("duckdb") is None:
        raise ViewFailure("views need: pip install 'sharing-server[views]'")
    settings = tables.settings
    try:
        async with _places, _scratch_folder(settings.state_dir) as scratch, _a_child() as child:
            order = Order(task, StoreKeys.of(tables), scratch, settings.view_memory_bytes)
            async with asyncio.timeout(seconds or settings.view_timeout_seconds):
                kind, value = await child.outcome_of(order)
    except TimeoutError:
        limit = f"{seconds:g} seconds" if seconds else "viewTimeoutSeconds"
        raise ViewFailure(f"computing it takes longer than {limit}") from None
    except OSError as error:
        raise OutOfResources(error) from None
    if kind != "done":
        raise ViewFailure(value) if kind == "failed" else ViewInterrupted(value)
    return cast(T, value)


def idle_process_ids() -> list[int]:
    return [child.process.pid for child in _idle]


@asynccontextmanager
async def _a_child() -> AsyncIterator[_Child]:
    _end_unwanted()
    child = _idle.pop() if _idle else _Child()
    try:
        yield child
    except BaseException:
        child.end()
        raise
    child.used_at = time.monotonic()
    _idle.append(child)
    asyncio.get_running_loop().call_later(_IDLE_SECONDS + 1, _end_unwanted)


def _end_unwanted() -> None:
    for child in [*_idle]:
        if child.process.poll() is not None or time.monotonic() > child.used_at + _IDLE_SECONDS:
            _idle.remove(child)
            child.end()


@asynccontextmanager
async def _scratch_folder(state_dir: Path) -> AsyncIterator[Path]:
    """Gives a folder that is deleted afterwards, or by the next task if this process is killed."""
    await threads.blocking(clear_abandoned_scratch, state_dir)
    folder = _scratch_root(state_dir) / uuid4().hex
    lock_file = folder.with_suffix(".lock")
    try:
        with FileLock(lock_file):
            folder.mkdir()
            yield folder
    finally:
        await threads.blocking(shutil.rmtree, folder, ignore_errors=True)
        lock_file.unlink(missing_ok=True)


def clear_abandoned_scratch(state_dir: Path) -> None:
    """Deletes the rows that killed processes had spilled. Blocks."""
    root = _scratch_root(state_dir)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for folder in filter(Path.is_dir, root.iterdir()):
        with suppress(Timeout), FileLock(lock_file := folder.with_suffix(".lock"), blocking=False):
            shutil.rmtree(folder, ignore_errors=True)
            lock_file.unlink(missing_ok=True)


def _scratch_root(state_dir: Path) -> Path:
    return state_dir / "view-scratch"
