"""Lets a test wait until a server has applied its files, and has written its log and audit log."""

import asyncio
import itertools
import threading
from contextlib import suppress

from sharing_server.api import reloading
from sharing_server.config.files import ConfigFiles
from sharing_server.telemetry.audit import AuditLog

_LOOKS_TO_APPLY = 4  # One may be under way, one sees an edit, one reads it, and one comes after.


def serve_barrier(pipe):
    """To `prepare` a serving process. It answers each message once it has caught up."""
    looks, looked = itertools.count(), threading.Condition()
    refresh, open_log, seen = ConfigFiles.refresh, AuditLog.__init__, {"looks": 0}
    reloading.LOOK_SECONDS = 0.05

    def counting(files):
        with looked:
            seen["looks"] = next(looks)
            looked.notify_all()
        return refresh(files)

    def opening(log, *arguments):
        open_log(log, *arguments)
        with suppress(RuntimeError):  # The parent of several workers has no loop.
            loop = asyncio.get_running_loop()
            threading.Thread(target=answer, args=(log, loop), daemon=True).start()

    def answer(log, loop):
        while True:
            try:
                pipe.recv()
            except (EOFError, OSError):
                return
            with looked:
                last = seen["looks"] + _LOOKS_TO_APPLY
                looked.wait_for(lambda last=last: seen["looks"] >= last)
            # A record is queued just after its reply's last byte, in the same turn of the loop.
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
            log.flush()
            pipe.send(True)

    ConfigFiles.refresh, AuditLog.__init__ = counting, opening


def with_barrier(barrier, prepare):
    serve_barrier(barrier)
    if prepare:
        prepare()
