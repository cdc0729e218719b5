"""No recipient's work can take a pool."""

import asyncio
import gc
import threading

import pytest

from sharing_server import threads
from sharing_server.turns import recipient_at_work
from tests.support.processes import soon


async def as_recipient(name, work):
    recipient_at_work.set(name)
    return await work()


@pytest.mark.parametrize(("verb", "most"), [(threads.compute, 2), (threads.blocking, 8)])
async def test_a_recipient_has_only_its_share_even_after_hanging_up(verb, most):
    release, started = threading.Event(), []

    def hang():
        started.append(threading.get_ident())
        release.wait(30)

    try:
        for _ in range(2):
            flood = [asyncio.create_task(as_recipient("a", lambda: verb(hang))) for _ in range(99)]
            assert await asyncio.create_task(as_recipient("b", lambda: verb(int, "7"))) == 7
            while len(started) < most:
                await asyncio.sleep(0.001)
            for task in flood:
                task.cancel()
        shared = as_recipient("a", lambda: threads.start_shared(threads.compute(int, "8")))
        assert await asyncio.create_task(shared) == 8
        assert len(started) == most
    finally:
        release.set()


def test_a_map_keeps_the_order_and_takes_only_a_share():
    pool, seen = threads.Pool("test", 8, per_recipient=3), set()

    def double(number):
        seen.add(threading.get_ident())
        return 2 * number

    assert pool.map(double, range(100)) == [*range(0, 200, 2)]
    assert len(seen) <= 3 and pool.map(double, []) == []


async def test_work_that_fails_after_its_caller_gave_up_logs_no_traceback(caplog):
    has_begun, may_fail, place = threading.Event(), threading.Event(), asyncio.Semaphore()

    def fail_late():
        has_begun.set()
        may_fail.wait()
        raise ZeroDivisionError

    caller = asyncio.create_task(threads.database_pool().run(fail_late, place))
    await soon(has_begun.is_set)
    caller.cancel()
    await asyncio.wait([caller])
    del caller
    may_fail.set()
    await place.acquire()
    await asyncio.sleep(0.01)
    gc.collect()
    assert "never retrieved" not in caplog.text
