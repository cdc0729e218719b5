"""The operator's log: one line per event, marked with the request that caused it."""

import logging
import re
from contextvars import ContextVar

from aiohttp.http import HttpProcessingError

request_id: ContextVar[str] = ContextVar("request_id", default="-")

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _OneLine(logging.Formatter):
    """Escapes control characters, so that a recipient's text cannot pose as a log line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        message = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], record.message)
        return f"{self.formatTime(record)} {record.levelname} [{request_id.get()}] {message}"


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp quotes the lines that it cannot parse, and they may hold a token or a signature."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "Refused a malformed HTTP request: %s", (type(error).__name__,)
        record.exc_info = None
    return True


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("sharing_server").setLevel(logging.INFO)
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    logging.getLogger("aiohttp.server").addFilter(_without_request_text)
