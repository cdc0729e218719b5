"""What a request adds to the bill and to the record of who read what."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sharing_server.config.document import Document

ReadKind = Literal[
    "snapshot", "changes", "files", "download", "delivery", "preview", "directory", "poll"
]


class Charge(NamedTuple):
    """Some bytes of a read. Those that were billed under the same key are not billed again."""

    key: str | None
    """What is the same when a client asks again. None if it cannot, and all bytes are billed."""
    start: int
    end: int
    transfer: Literal["broken", "finished"] | None = None
    """How it ended, if this server sent the bytes. After one has finished, the next is new."""


@dataclass(frozen=True, slots=True)
class Reading:
    """The way in which a request got at a table's rows, and the terms that it got them under."""

    kind: ReadKind
    key: Hashable
    """What is equal for equal terms, so that those need not be written out for each request."""
    terms: Callable[[], Document]
