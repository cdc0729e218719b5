"""The error family. Each error knows the HTTP reply that it becomes.

Clients retry 5xx replies, so a fault that will not pass by itself is always a 4xx.
"""


class SharingError(Exception):
    """`message` gives the cause and the remedy, and may be shown to a recipient.

    `detail` is for the operator alone: storage paths and what other systems answered.
    """

    status = 500
    code = "INTERNAL_ERROR"

    def __init__(self, message: str, *, detail: str = "") -> None:
        super().__init__(f"{message} ({detail})" if detail else message)
        self.message = message


class ConfigError(SharingError):
    """The operator's files or arguments are wrong."""


class FollowError(SharingError):
    """`follow` cannot go on."""


class MalformedRequest(SharingError):
    status = 400
    code = "MALFORMED_REQUEST"


class BodyTooSlow(MalformedRequest):
    status = 408


class BodyTooLarge(MalformedRequest):
    status = 413


class InvalidRequest(SharingError):
    status = 400
    code = "INVALID_PARAMETER_VALUE"


class Unsupported(SharingError):
    """The table is sound, but this server or this client cannot read it."""

    status = 400
    code = "UNSUPPORTED_OPERATION"


class BrokenTable(SharingError):
    """The table cannot be served until its provider mends it."""

    status = 400
    code = "TABLE_UNREADABLE"


class VersionGone(InvalidRequest):
    """Log cleanup has removed what it takes to read a version."""


class Unauthenticated(SharingError):
    status = 401
    code = "UNAUTHENTICATED"

    def __init__(self, message: str, *, recipient: str | None = None) -> None:
        """`recipient` is for the audit log, where the credentials were somebody's once."""
        super().__init__(message)
        self.recipient = recipient


class Forbidden(SharingError):
    status = 403
    code = "PERMISSION_DENIED"


class NotFound(SharingError):
    status = 404
    code = "RESOURCE_DOES_NOT_EXIST"


class TooManyRequests(SharingError):
    status = 429
    code = "REQUEST_LIMIT_EXCEEDED"


class Unavailable(SharingError):
    status = 503
    code = "TEMPORARILY_UNAVAILABLE"


class FileChanged(Unavailable):
    """A file was replaced or deleted between being listed and being read."""

    def __init__(self, name: str) -> None:
        super().__init__("The table changed while it was being read. Try again.", detail=name)
