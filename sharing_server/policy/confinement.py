"""A log can name any file at all. Only those in the table's declared locations are ever signed,
and none in a log folder, which tells of all that a policy hides."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_set import FileSet, MaskedBatch
from sharing_server.delta.actions.keys import IN_A_LOG, foreign_prefix
from sharing_server.errors import BrokenTable
from sharing_server.policy.policy import Policy
from sharing_server.storage.location import Location


def require_confined(files: FileSet, policy: Policy) -> None:
    for part in files:
        for column in ("key", "dv_key") if part.batch.summary.has_odd_keys else ():
            if len(keys := _keys(part, column, part.batch.in_a_log(column))):
                raise _in_a_log(keys[0].as_py())
            keys = _keys(part, column, part.batch.foreign(column))
            for location in policy.auxiliary_locations if len(keys) else ():
                keys = keys.filter(pc.invert(pc.starts_with(keys, foreign_prefix(location))))
            if len(keys):
                raise _outside(keys[0].as_py())


def require_outside_logs(folder: Location, name: str) -> None:
    """For a file that is about to be read, which may be a symbolic link into the log."""
    if re.search(IN_A_LOG, (folder / name).resolved().path.removeprefix(folder.resolved().path)):
        raise _in_a_log(name)


def _keys(part: MaskedBatch, column: str, among: pa.Array | None) -> pa.Array:
    keys = part.batch[column]
    return keys[:0] if among is None else part.where(among).pick(keys)


def _in_a_log(key: str) -> BrokenTable:
    return BrokenTable(
        "This table's log names a file in a log folder as data. The provider must remove that "
        "file from the table.",
        detail=key,
    )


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
