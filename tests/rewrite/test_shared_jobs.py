"""Requests that need the same copies share a job, whenever in its life they arrive."""

import asyncio

from sharing_server.rewrite.rewriter import Rewriter
from sharing_server.rewrite.store import CopyStore
from tests.support.logs import Log, field, metadata, protocol
from tests.support.rows import column


def asking_again_just_as_a_job_ends():
    copies, work, has_ended, looks = Rewriter.copies, Rewriter._work, asyncio.Event(), []

    async def work_and_tell(*arguments):
        await work(*arguments)
        has_ended.set()

    async def twice(*arguments):
        async def second():
            await has_ended.wait()
            return await copies(*arguments)

        has_ended.clear()
        return (await asyncio.gather(copies(*arguments), second()))[1]

    async def look(store):
        """Returns at once, as it does for a bucket that was looked at within a minute."""
        looks.append(store)
        assert len(looks) < 100, "the event loop is held by one request"

    Rewriter.copies, Rewriter._work, CopyStore.look = twice, work_and_tell, look


def test_a_request_that_comes_just_as_a_job_ends_holds_up_nobody(serve, tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("pin", "long")))
    log.commit(log.data("f", id=[1, 2], pin=[7, 8]))
    table = {"location": log, "hideColumns": "pin"}
    assert column(serve({"t": table}, prepare=asking_again_just_as_a_job_ends).rows()) == [1, 2]
