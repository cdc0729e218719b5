"""The error family. Each error knows the HTTP reply that it becomes.

Clients retry 5xx replies, so a fault that will not pass by itself is always a 4xx.
"""

from collections.abc import Sequence


class SharingError(Exception):
    """An error that the server foresees.

    `message` gives the cause and the remedy, and may be shown to a recipient. `detail` is for the
    operator alone: storage paths and what other systems answered.
    """

    status = 500
    code = "INTERNAL_ERROR"
    needs_provider = False
    """Whether this is a 4xx that is not the caller's doing.

    It is audited as a failure, with a warning.
    """

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(f"{message} ({detail})" if detail else message)
        self.message, self.detail = message, detail


class ConfigError(SharingError):
    """The operator's files or arguments are wrong."""

    def __init__(self, message: str, *, detail: str = "", at: Sequence[str | int] = ()) -> None:
        """Makes the error. `at` leads to the key at fault, so that a form can mark its field."""
        super().__init__(message, detail=detail)
        self.place = tuple(at)


class FollowError(SharingError):
    """`follow` cannot go on."""


class MalformedRequest(SharingError):
    """The request cannot be parsed."""

    status = 400
    code = "MALFORMED_REQUEST"


class BodyTooSlow(MalformedRequest):
    """The request's body did not arrive in time."""

    status = 408


class BodyTooLarge(MalformedRequest):
    """The request's body is over the limit."""

    status = 413


class InvalidRequest(SharingError):
    """The request asks for something impossible, or for history that is not shared."""

    status = 400
    code = "INVALID_PARAMETER_VALUE"


class Unsupported(SharingError):
    """The table is sound, but this server or this client cannot read it."""

    status = 400
    code = "UNSUPPORTED_OPERATION"


class UnsupportedTable(Unsupported):
    """No client can be served this table as it is configured."""

    needs_provider = True


class LaterFormat(UnsupportedTable):
    """Something was stored by a later release. It is sound, and must be left as it is."""

    @classmethod
    def of(cls, what: str, found: object, known: int) -> "LaterFormat":
        return cls(
            f"{what} has format {found}, and this release reads format {known}. "
            "The provider must upgrade the server."
        )


class BrokenTable(SharingError):
    """The table cannot be served until its provider mends it."""

    status = 400
    code = "TABLE_UNREADABLE"
    needs_provider = True


class NoTable(BrokenTable):
    """A table's location holds no Delta log."""


class DamagedLog(BrokenTable):
    """A log file is corrupt or missing. Versions that do not need it can still be read."""


class VersionGone(InvalidRequest):
    """Log cleanup has removed what it takes to read a version."""


class PushFailed(SharingError):
    """A webhook's receiver or a destination's store cannot be reached, or has refused."""

    status = 400
    code = "RECEIVER_FAILED"


class Unauthenticated(SharingError):
    """The credentials are missing, wrong or expired."""

    status = 401
    code = "UNAUTHENTICATED"

    def __init__(self, message: str, *, recipient: str | None = None) -> None:
        """Makes the error. `recipient` says for the audit log whose the credentials once were."""
        super().__init__(message)
        self.recipient = recipient


class Forbidden(SharingError):
    """The caller is known, but may not have this."""

    status = 403
    code = "PERMISSION_DENIED"


class PolicyDoesNotFit(Forbidden):
    """A table's policy cannot be applied to its columns, so none of the table is shown."""

    needs_provider = True


class NotFound(SharingError):
    """The thing does not exist, or is not shared with the caller."""

    status = 404
    code = "RESOURCE_DOES_NOT_EXIST"


class Conflict(SharingError):
    """The change clashes with something that exists, or that a file defines."""

    status = 409
    code = "RESOURCE_CONFLICT"


class Gone(SharingError):
    """A one-time link has been used or withdrawn, or has expired."""

    status = 410
    code = "RESOURCE_GONE"


class PreconditionFailed(SharingError):
    """Somebody else has changed the object since the caller read it."""

    status = 412
    code = "PRECONDITION_FAILED"


class TooManyRequests(SharingError):
    """The caller is over one of its limits."""

    status = 429
    code = "REQUEST_LIMIT_EXCEEDED"


class Unavailable(SharingError):
    """A fault that may pass, so that the client should try again."""

    status = 503
    code = "TEMPORARILY_UNAVAILABLE"


class OutOfResources(Unavailable):
    """This machine lacks memory, disk or descriptors. That says nothing about the table."""

    def __init__(self, cause: BaseException) -> None:
        message = "The server is short of memory or disk. Try again."
        super().__init__(message, detail=f"{type(cause).__name__}: {cause}")


class FileChanged(Unavailable):
    """A file was replaced or deleted between being listed and being read."""

    def __init__(self, name: str) -> None:
        super().__init__("The table changed while it was being read. Try again.", detail=name)


class IndexDamaged(FileChanged):
    """A file of the server's own index is not as it was written. The log must be read again."""

    def __init__(self, name: str) -> None:
        message = "The server's index of this table was damaged, and is being rebuilt. Try again."
        Unavailable.__init__(self, message, detail=name)


class NotReady(Unavailable):
    """A load or the making of copies is taking longer than a request waits. It goes on."""
