"""What is kept of tables' logs between requests."""

from sharing_server.cache import Cache
from sharing_server.delta.index.store import Index


class TableCache(Cache):
    """A cache in memory, with the index on disk behind it."""

    def __init__(self, max_bytes: int, index: Index) -> None:
        super().__init__(max_bytes)
        self.index = index
        """The index on disk, whose batches weigh next to nothing in memory."""
