"""A consumer of any Delta Sharing server, for people without Spark. It is only a client.

`client` and `remote` ask the server, `feed` turns its replies into rows with offsets, and `stream`
and `mirror` put those somewhere.
"""

from sharing_server.follow.feed import Batch, changes

__all__ = ["Batch", "changes"]
