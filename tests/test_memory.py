"""The memory budget: who is served first, and from whom a share is taken back."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from sharing_server import memory
from sharing_server.memory import MemoryBudget
from sharing_server.turns import recipient_at_work
from tests.support.processes import soon

MIB = 1 << 20


class Work:
    """Holds a share for a recipient until it is ended."""

    def __init__(self, budget, recipient, mebibytes, inside=None):
        async def run():
            recipient_at_work.set(recipient)
            async with budget.holding(mebibytes * MIB) as share, AsyncExitStack() as stack:
                self.share = share
                if inside:
                    await stack.enter_async_context(inside(share))
                await self.ended.wait()

        self.share, self.ended = None, asyncio.Event()
        self.task = asyncio.create_task(run())

    @property
    def holds(self):
        return bool(self.share and self.share.is_held)

    async def end(self):
        self.ended.set()
        await self.task
        await settle()


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


@pytest.fixture
async def work(monkeypatch):
    monkeypatch.setattr(memory, "_SECONDS_FOR_A_READER", 0)
    monkeypatch.setattr(memory, "_SECONDS_FOR_A_STORE", 0)
    monkeypatch.setattr(memory, "_REVIEW_SECONDS", 0.001)
    budget, started = MemoryBudget(400 * MIB), []

    async def work(*arguments, **options):
        started.append(Work(budget, *arguments, **options))
        await settle()
        return started[-1]

    yield work
    for each in started:
        each.task.cancel()
    await asyncio.gather(*(each.task for each in started), return_exceptions=True)
    assert (budget.held_bytes, budget.is_contended, budget.idle) == (0, False, {})


async def test_a_recipient_that_has_nothing_goes_before_those_who_asked_earlier(work):
    greedy = [await work("greedy", 100) for _ in range(6)]
    late = await work("late", 100)
    assert [each.holds for each in (*greedy, late)] == [True] * 3 + [False] * 4
    await greedy[0].end()
    assert (late.holds, greedy[3].holds) == (True, False)


async def test_small_work_of_a_newcomer_does_not_wait_at_all(work):
    greedy = [await work("greedy", 10) for _ in range(50)]
    assert sum(each.holds for each in greedy) == 30
    newcomers = [await work(f"new{n}", 10) for n in range(11)]
    assert [each.holds for each in newcomers] == [True] * 10 + [False]


async def test_work_larger_than_the_budget_is_done_alone(work):
    small, huge = await work("a", 20), await work("b", 1000)
    assert not huge.holds
    await small.end()
    assert huge.holds


async def test_a_share_is_taken_from_a_stopped_reader_only_once_its_memory_is_freed(work):
    freed = asyncio.Event()
    stopped = await work("a", 300, inside=lambda s: s.waiting_for_the_reader(freed.wait))
    await asyncio.sleep(0.01)
    assert stopped.holds  # Nobody wants it yet.
    other = await work("b", 100)
    await asyncio.sleep(0.01)
    assert not other.holds
    freed.set()
    await soon(lambda: other.holds)
    assert not stopped.holds


async def test_work_that_waits_for_a_store_lends_its_share_and_queues_for_it_again(work):
    hung = await work("a", 300, inside=lambda share: share.waiting())
    other = await work("b", 100)
    await soon(lambda: other.holds)
    hung.ended.set()
    await settle()
    assert not hung.task.done()
    await other.end()
    assert hung.task.done()
