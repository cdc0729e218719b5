"""Runs `serve` as though every copy had been made, so that planning can be measured alone."""

import asyncio

from sharing_server.cli.main import main
from sharing_server.rewrite.store import CopyStore
from sharing_server.rewrite.tasks import Copy
from sharing_server.scan import copy_sources

_STATS = '{"numRecords":1000,"minValues":{"id":1},"maxValues":{"id":2},"nullCount":{"id":0}}'


def _recall(store, id):
    """Gives a copy as its manifest would."""
    return Copy(f"{store._prefix}copies/{id}-{id[:32]}.parquet", 1, 1000, _STATS)


async def _is_there(store, copy):
    return True


if __name__ == "__main__":
    CopyStore.recall, CopyStore._is_there = _recall, _is_there
    copy_sources.require_unvacuumed = lambda *_: asyncio.sleep(0)
    main()
