"""Tries to copy a sample of a table's files, so that `check` fails where a query would."""

import asyncio

import pyarrow.compute as pc

from sharing_server.delta.files import FileBatch
from sharing_server.delta.selection import Selection
from sharing_server.policy.policy import redaction_for_nobody
from sharing_server.protocol.call import Call
from sharing_server.protocol.versions import pin
from sharing_server.rewrite.making import try_copy
from sharing_server.rewrite.orders import labelled, orders_of
from sharing_server.rewrite.recipe import recipe_for

_MOST_FILES = 50
_MOST_BYTES = 256 << 20


async def try_copies(call: Call) -> str | None:
    """Says how many files were tried; None if the table's policy needs no copies."""
    if not (redaction := redaction_for_nobody(call.grant.table.options)):
        return None
    pinned = await pin(call, None)
    files = await pinned.confined_files()
    if not len(files):
        return None
    recipe = recipe_for(pinned.definition, pinned.definition, redaction)
    sample = await asyncio.to_thread(_sample, files)
    for order in orders_of(labelled(sample, recipe, change_feed=False), recipe):
        await try_copy(order, call.folders(pinned.head), call.settings.state_dir)
    return f"Its policy needs copies; {len(sample):,} of {len(files):,} files were tried."


def _sample(files: Selection) -> FileBatch:
    """The newest and the oldest in turn, since writers change over a table's life."""
    ends = []
    for part in files:
        rows = part.pick(part.batch.rows)
        ends.append(rows.take(pc.sort_indices(rows["time"]).take(_from_both_ends(len(rows)))))
    rows = FileBatch.concat(ends).rows.sort_by("time")
    rows = rows.take(_from_both_ends(len(rows)))
    fitting = pc.less_equal(pc.cumulative_sum(rows["size"]), _MOST_BYTES).true_count
    return FileBatch(rows[: max(1, fitting)])


def _from_both_ends(count: int) -> list[int]:
    return [n // 2 if n % 2 else count - 1 - n // 2 for n in range(min(count, _MOST_FILES))]
