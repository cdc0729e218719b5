"""How long a caller waits for a scan. The work goes on after that, for its next try."""

from dataclasses import dataclass
from typing import Self

from sharing_server.config.settings import Settings


@dataclass(frozen=True)
class Deadline:
    """The longest waits for a scan, in seconds. None is no limit."""

    for_loading: float | None
    for_copies: float | None
    overall: float | None = None
    """A shorter wait than the other two, for a caller that will ask again."""

    @classmethod
    def of_requests(cls, settings: Settings) -> Self:
        return cls(settings.request_timeout_seconds or None, settings.rewrite_wait_seconds or None)

    def seconds(self, *, may_copy: bool) -> float | None:
        """Gives the wait for one piece of planning."""
        seconds = self.for_loading
        if may_copy and seconds is not None:
            seconds = None if self.for_copies is None else seconds + self.for_copies
        return min(filter(None, (seconds, self.overall)), default=None)
