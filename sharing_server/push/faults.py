"""The ways in which a call or a delivery can fail."""

from sharing_server.errors import Conflict, PushFailed, Unavailable


class NoAnswer(PushFailed):
    """A request has broken off or timed out, so that it may succeed if it is made again."""


class ReceiverGone(PushFailed):
    """A receiver has answered 410, to say that it wants no more calls."""


class PlaceTaken(Conflict):
    """A table's place at a destination holds what somebody else wrote."""


class PushInterrupted(Unavailable):
    """Access has changed during a run, or another worker was first. The next run starts afresh."""

    def __init__(self) -> None:
        super().__init__("Something changed meanwhile. Try again.")
