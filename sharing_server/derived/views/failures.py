"""How a view fails. Recipients learn nothing of its SQL, its sources or their values."""

from collections.abc import Iterator
from contextlib import contextmanager

from sharing_server.errors import BrokenTable, SharingError, Unavailable


class ViewFailure(BrokenTable):
    """A view cannot be computed from its sources as they are."""

    def __init__(self, cause: str) -> None:
        message = "This table's rows could not be computed. The provider can see why."
        super().__init__(message, detail=cause)


class ViewInterrupted(Unavailable):
    """Computing a view has met a fault that may pass."""

    def __init__(self, cause: str) -> None:
        message = "This table's rows could not be computed just now. Try again."
        super().__init__(message, detail=cause)


def cause_of(error: SharingError) -> str:
    """Words a failure for the provider."""
    return error.detail if isinstance(error, ViewFailure | ViewInterrupted) else str(error)


@contextmanager
def as_view_failure(subject: str = "") -> Iterator[None]:
    """Turns any foreseen error into one of the view's, with what it is about before its cause."""
    try:
        yield
    except SharingError as error:
        kind = ViewInterrupted if isinstance(error, Unavailable) else ViewFailure
        raise kind(f"{subject}: {cause_of(error)}" if subject else cause_of(error)) from None
