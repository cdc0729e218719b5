"""The two kinds of failure that `follow` has an answer to. Any other `FollowError` ends it."""

from sharing_server.errors import FollowError


class PassingFault(FollowError):
    """The same request may succeed in a moment."""


class Refused(FollowError):
    """Asking the same again will not help, though another version or a snapshot may be had."""


def is_passing(status: int) -> bool:
    return status >= 500 or status in (408, 429)
