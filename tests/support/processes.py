"""Runs the product's command line in real processes, forked so that none pays for imports."""

import asyncio
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import iter_modules, resolve_name

from sharing_server import cli
from sharing_server.cli.main import main

_forks = multiprocessing.get_context("forkserver")
_COMMANDS = [f"sharing_server.cli.{module.name}" for module in iter_modules(cli.__path__)]
_LOADED_LATE = [
    "sharing_server.follow.share_mirror",
    "sharing_server.config.row_filter_sql",
    "sqlglot.dialects.spark",
    "uvloop",
]
_forks.set_forkserver_preload([__name__, *_COMMANDS, *_LOADED_LATE, "alembic.command"])


def _enter(arguments, folder, env, prepare, output, errors, stdin):
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` has it ignored.
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND), 2)
    if prepare:
        prepare()
    with open(stdin) as sys.stdin:
        main(arguments)


class Command:
    def __init__(self, arguments, folder, env=None, prepare=None, stdin=""):
        """`prepare` is called first, in the new process."""
        self._files = tempfile.TemporaryDirectory()
        paths = [Path(self._files.name, name) for name in ("output", "errors", "input")]
        self._output, self._errors, _ = paths
        for path, text in zip(paths, ("", "", stdin), strict=True):
            path.write_text(text)
        arguments = [str(argument) for argument in arguments]
        env = {**os.environ, **(env or {})}
        self.process = _forks.Process(target=_enter, args=(arguments, folder, env, prepare, *paths))
        self.process.start()

    @property
    def output(self):
        return self._output.read_text()

    @property
    def log(self):
        return self._errors.read_text()

    def status(self, name):
        """What Linux says of the process, such as its Threads, or its VmRSS in KiB."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s+(\d+)", text)[1])

    def open_files(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def wait(self, seconds=60):
        self.process.join(seconds)
        assert self.process.exitcode is not None, f"still running: {self.log}"
        return self.process.exitcode

    def stop(self):
        self.process.terminate()
        self.process.join(10)
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.join()


def run(*arguments, folder, **options):
    """Runs a command to its end."""
    command = Command(arguments, folder, **options)
    try:
        command.status = command.wait()
    finally:
        command.kill()
    return command


def fail_while(flag, name):
    """To `prepare` a process: the function of this dotted name raises while a file exists."""
    owner, _, attribute = name.rpartition(".")
    original = resolve_name(name)

    def failing(*arguments, **options):
        if Path(flag).exists():
            raise ZeroDivisionError
        return original(*arguments, **options)

    setattr(resolve_name(owner), attribute, failing)


async def soon(condition, seconds=30):
    """`eventually`, for a test that shares its event loop with the server."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


def eventually(condition, seconds=30):
    """Waits until a condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
