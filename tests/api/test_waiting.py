"""GET .../version?waitAfterVersion=N"""

import asyncio
import shutil
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

from sharing_server.delta.watcher import Watcher
from tests.support.logs import Log, add, metadata, protocol
from tests.support.processes import soon
from tests.support.servers import route


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "t")


@pytest.fixture
def waiting(serve, log):
    """A server, and a request that is waiting for it to pass version 1."""
    server = serve(
        {"t": {"location": log, "historyShared": False}},
        watchIntervalSeconds=0.02,
        limits={"waiters": 1},
    )
    with ThreadPoolExecutor(2) as pool:
        # One of the two is refused, which proves that the other is waiting.
        both = [pool.submit(server.version, waitAfterVersion=1, timeoutSeconds=300) for _ in "ab"]
        _, (answer,) = wait(both, return_when=FIRST_COMPLETED)
        yield server, answer
        server.kill()


def test_it_answers_once_the_version_is_passed(waiting, serve, log):
    server, answer = waiting
    log.append(1)
    assert server.version(waitAfterVersion=0, timeoutSeconds=300).version == 1
    assert serve({"t": log}).version(waitAfterVersion=1, timeoutSeconds=0.2).version == 1
    assert not answer.done()
    log.append(2)
    assert answer.result().version == 2


def test_a_recreated_table_ends_the_wait(waiting, log, tmp_path):
    other = Log(tmp_path / "other", protocol(), metadata(id="other"))
    shutil.copy(other.path(0), log.root / "draft")
    (log.root / "draft").rename(log.path(0))
    assert waiting[1].result().version == 0


async def test_a_rollback_ends_the_wait(in_process, log, monkeypatch):
    wait_past = Watcher.wait_past

    def roll_back_first(*arguments):
        log.path(1).unlink()
        return wait_past(*arguments)

    log.append(1)
    monkeypatch.setattr(Watcher, "wait_past", roll_back_first)
    client = await in_process({"t": log})
    asking = client.get(f"{route('t')}/version?waitAfterVersion=1&timeoutSeconds=300")
    assert (await asyncio.wait_for(asking, 30)).headers["Delta-Table-Version"] == "0"


def test_a_broken_table_ends_the_wait(waiting, log):
    log.path(1).write_text("{")
    assert "corrupt" in waiting[1].result().refusal()


def test_a_server_that_stops_answers_its_waiters(waiting):
    server, answer = waiting
    server.process.terminate()
    assert answer.result().version == 0
    assert server.wait() == 0


def test_bad_parameters(serve, log):
    server = serve({"t": log})
    assert "whole number" in server.version(waitAfterVersion="x").refusal()
    assert "timeoutSeconds" in server.version(waitAfterVersion=0, timeoutSeconds="nan").refusal()
    assert (
        "only one" in server.version(waitAfterVersion=0, startingTimestamp="2026-01-01").refusal()
    )


async def test_waiters_share_one_watcher_which_stops_with_the_last(in_process, log, monkeypatch):
    watches, waits, watch, wait_past = [], [], Watcher._watch, Watcher.wait_past

    def counted_watch(*arguments):
        watches.append(asyncio.ensure_future(watch(*arguments)))
        return asyncio.wait_for(watches[-1], None)

    def counted_wait(*arguments):
        waits.append(arguments)
        return wait_past(*arguments)

    monkeypatch.setattr(Watcher, "_watch", counted_watch)
    monkeypatch.setattr(Watcher, "wait_past", counted_wait)
    client = await in_process({"t": log})
    url = f"{route('t')}/version?waitAfterVersion=0"
    waiters = asyncio.gather(*(client.get(url) for _ in range(90)))
    await soon(lambda: len(waits) == 90)

    log.commit(add("a"))
    assert {reply.headers["Delta-Table-Version"] for reply in await waiters} == {"1"}
    (only,) = watches
    await soon(only.done)
