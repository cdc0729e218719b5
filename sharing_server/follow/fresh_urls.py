"""Keeps a reply's URLs usable for as long as its files are being read."""

import threading
import time
from collections.abc import Callable

from sharing_server.follow.faults import Refused
from sharing_server.follow.pieces import Piece
from sharing_server.follow.replies import ServerReply

# A refresh token may end with the URLs, so it is used before they do.
_USED_SHARE_OF_LIFETIME = 0.7


class FreshUrls:
    """Asks for a reply again when its URLs are about to expire, or one has failed."""

    def __init__(self, reply: ServerReply, ask_again: Callable[[ServerReply], ServerReply]) -> None:
        self._first = self._reply = reply
        self._ask_again = ask_again
        self._lock = threading.Lock()

    def renewed(self, piece: Piece, failed: ServerReply | None = None) -> tuple[Piece, ServerReply]:
        """Gives the piece with usable URLs, and the reply that those are from.

        Of the threads that have `failed` with one reply, only the first asks again.
        """
        with self._lock:
            if failed is self._reply or self._is_due():
                self._reply = self._ask_again(self._reply)
            if self._reply is self._first:
                return piece, self._reply
            found = self._reply.pieces.find(piece.version, piece.id)
            if found is None or _identity(found) != _identity(piece):
                raise Refused("The table was replaced while it was being read.")
            return found, self._reply

    def _is_due(self) -> bool:
        """Whether the URLs are about to expire.

        By a clock that is far ahead, URLs come expired. Only their failure counts then.
        """
        lifetime = self._reply.urls_expire - self._reply.received
        return 0 < _USED_SHARE_OF_LIFETIME * lifetime < time.time() - self._reply.received


def _identity(piece: Piece) -> tuple[str, str]:
    return piece.definition.id, piece.fingerprint
