"""Refuses a log that names files outside the table's declared locations, or in a log folder.

A log can name any file at all, and a log folder tells of all that a policy hides.
"""

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.actions.keys import foreign_prefix, named_in_a_log
from sharing_server.errors import BrokenTable
from sharing_server.policy.policy import Policy


def require_confined(files: FileSet, policy: Policy) -> None:
    for part in files:
        if not part.batch.summary.has_odd_keys:
            continue
        for column in ("key", "dv_key"):
            keys = _keys(part, column, part.batch.in_a_log(column))
            if len(keys):
                raise named_in_a_log(keys[0].as_py())
            keys = _keys(part, column, part.batch.foreign(column))
            if not len(keys):
                continue
            for location in policy.auxiliary_locations:
                keys = keys.filter(pc.invert(pc.starts_with(keys, foreign_prefix(location))))
            if len(keys):
                raise _outside(keys[0].as_py())


def _keys(part: MaskedBatch, column: str, among: pa.Array | None) -> pa.Array:
    keys = part.batch[column]
    return keys[:0] if among is None else part.where(among).pick(keys)


def _outside(key: str) -> BrokenTable:
    if key.startswith("dbfs:"):
        return BrokenTable(
            "This table's log names files by dbfs:/ paths, which only Databricks can resolve. The "
            "provider must rewrite them into the table's own folder, as with DEEP CLONE.",
            detail=f"such as {key}",
        )
    return BrokenTable(
        "This table's log names files outside its location. If they are meant to be "
        "shared, the provider must list their folders under auxiliaryLocations.",
        detail=f"such as {key}",
    )
