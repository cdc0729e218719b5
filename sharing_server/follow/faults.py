"""The two kinds of failure that `follow` has an answer to. Any other `FollowError` ends it."""

from sharing_server.errors import FollowError


class PassingFault(FollowError):
    """A failure after which the same request may succeed in a moment."""


class Refused(FollowError):
    """A failure that asking again will not mend, though another version or a snapshot may."""


def is_passing(status: int) -> bool:
    """Whether a request that got this HTTP status may succeed in a moment."""
    return status >= 500 or status in (408, 429)
