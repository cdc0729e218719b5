"""Errors under the codes that S3 gives them, as XML."""

from xml.sax.saxutils import escape

from sharing_server.errors import Forbidden, InvalidRequest, SharingError, Unauthenticated
from sharing_server.rows.table_files import FileGone

_BY_STATUS = {
    401: (403, "AccessDenied"),
    403: (403, "AccessDenied"),
    404: (404, "NoSuchKey"),
    429: (503, "SlowDown"),
    500: (500, "InternalError"),
    503: (503, "ServiceUnavailable"),
}


class BadSignature(Unauthenticated):
    """A request is not signed, or not rightly. `s3_code` says how."""

    def __init__(self, s3_code: str, message: str) -> None:
        super().__init__(message)
        self.s3_code = s3_code


class InvalidArgument(InvalidRequest):
    """A parameter of a call has a value that S3 refuses too."""

    s3_code = "InvalidArgument"


class UnsupportedCall(InvalidRequest):
    """A request is for a part of S3 that the gateway lacks."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The gateway does not support {name[:99]}.")


class ReadOnly(Forbidden):
    """A request would change something."""

    def __init__(self) -> None:
        super().__init__("Shared tables are read-only.")


def error_xml(error: SharingError, status: int, message: str, request_id: str) -> tuple[int, bytes]:
    """Gives the status and the body with which S3 would report an error."""
    status, code = _BY_STATUS.get(
        404 if isinstance(error, FileGone) else status, (400, "InvalidRequest")
    )
    code = error.s3_code if isinstance(error, BadSignature | InvalidArgument) else code
    fields = element("Code", code) + element("Message", message) + element("RequestId", request_id)
    return status, document("Error", fields)


def status_xml(code: str, message: str) -> bytes:
    """Gives the body of a reply which is no failure of the server's, such as a 412."""
    return document("Error", element("Code", code) + element("Message", message))


def element(name: str, value: object) -> str:
    """Gives an XML element whose text is a value, escaped."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
    return f"<{name}>{escape(text)}</{name}>"


def document(name: str, content: str, attributes: str = "") -> bytes:
    """Gives an XML document with one root element, whose content is XML already."""
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<{name}{attributes}>{content}</{name}>'.encode()
    )
