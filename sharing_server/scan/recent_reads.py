"""Lets an engine finish reading a version of a table whose history is not shared.

For one URL lifetime, it may have a version that its recipient was shown as the latest, or that was
the latest since it had both its keys and its grant. It could have read that version then.
"""

import time
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Self

from cachetools import TTLCache

from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.policy import window
from sharing_server.scan.engines.files import EngineFile
from sharing_server.scan.granted_table import GrantedTable

_MOST_FILES = 256
_MOST_VERSIONS = 10_000
_FOUND_SECONDS = 2
_BYTES_PER_ITEM = 600


class RecentReads:
    """What this process has lately shown to one grant."""

    def __init__(self, lifetime_seconds: int) -> None:
        self._shown: TTLCache[tuple[str, int], float] = TTLCache(_MOST_VERSIONS, lifetime_seconds)
        """When each version was last shown as the latest, by the table's id and its number."""
        self.found: TTLCache[object, EngineFile] = TTLCache(_MOST_FILES, _FOUND_SECONDS)
        """The files that were planned a moment ago. Readers ask for many ranges of each."""

    @classmethod
    async def of(cls, table: GrantedTable) -> Self:
        lifetime = table.settings.pre_signed_url_timeout_seconds

        async def new() -> Self:
            return cls(lifetime)

        return await table.tables.cache.get(("recent reads", table.grant.binding, lifetime), new)

    def note_latest(self, latest: LatestSnapshot) -> None:
        self._shown[latest.configuration.id, latest.version] = time.time()

    def covers(self, latest: LatestSnapshot, version: int, since: float) -> bool:
        """Whether this version or an earlier one was shown as the latest after `since`.

        This needs no clock of the store's, but other replicas do not know of it.
        """
        return any(
            table == latest.configuration.id and shown <= version and at > since
            for (table, shown), at in self._shown.items()
        )

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_ITEM * (len(self._shown) + len(self.found))

    def memory_parts(self) -> Sequence[Self]:
        return (self,)


async def is_still_readable(
    table: GrantedTable, latest: LatestSnapshot, version: int, keys_issued_seconds: float
) -> bool:
    """Whether an engine may still read a version before the latest, as it was lately the latest."""
    since = max(table.granted_since(), time.time() - table.settings.pre_signed_url_timeout_seconds)
    if (await RecentReads.of(table)).covers(latest, version, since):
        return True
    is_listed = version + 1 in latest.commit_versions
    return (
        is_listed
        and await latest.times.earliest_of(version + 1) > max(since, keys_issued_seconds) * 1000
    )


def readable_days(table: GrantedTable, keys_issued_seconds: float) -> list[date]:
    """Gives the days that a window may go by: today, and at first also yesterday.

    Yesterday counts for one URL lifetime after midnight.
    """
    today, lifetime = window.today(), table.settings.pre_signed_url_timeout_seconds
    if table.grant.policy.window is None:
        return [today]
    midnight = datetime.combine(today, datetime.min.time(), UTC).timestamp()
    is_early = midnight <= time.time() < midnight + lifetime
    had_yesterday = max(keys_issued_seconds, table.granted_since()) < midnight
    return [today, today - timedelta(days=1)] if is_early and had_yesterday else [today]
