"""A log can name any file at all. Only those in the table's declared locations are ever signed."""

import pyarrow.compute as pc

from sharing_server.delta.keys import foreign_prefix
from sharing_server.delta.selection import Selection
from sharing_server.errors import BrokenTable
from sharing_server.policy.policy import Policy


def require_confined(files: Selection, policy: Policy) -> None:
    for part in files:
        for column in ("key", "dv_key"):
            foreign = part.batch.foreign(column)
            if foreign is None:
                continue
            keys = part.where(foreign).pick(part.batch[column])
            for location in policy.auxiliary_locations:
                keys = keys.filter(pc.invert(pc.starts_with(keys, foreign_prefix(location))))
            if len(keys):
                raise BrokenTable(
                    "This table's log names files outside its location. If they are meant to be "
                    "shared, the provider must list their folders under auxiliaryLocations.",
                    detail=f"such as {keys[0].as_py()}",
                )
