"""Tells one session of the console or the portal from another, so that it can be signed out."""

import secrets
import time
from hashlib import sha256
from typing import NamedTuple, Self

from sharing_server.database.ledger import ENDED_SESSIONS, Ledger, LedgerEntry

_SLOTS = 4096


class Session(NamedTuple):
    """What a session's sealed cookie says of it.

    The ledger has one entry for each of a visitor's slots, so signing out without end fills
    nothing up. That may rarely also end an older session of the same visitor.
    """

    slot: int
    until: int
    """When it expires, in milliseconds."""

    @classmethod
    def begin(cls, seconds: float) -> Self:
        return cls(secrets.randbelow(_SLOTS), int((time.time() + seconds) * 1000))

    def is_ended(self, visitor: str, ledger: Ledger) -> bool:
        return self.until <= (ledger.get(ENDED_SESSIONS, self._key(visitor)) or 0)

    def ending(self, visitor: str, ledger: Ledger) -> list[LedgerEntry]:
        """Gives the ledger entries that end this session, and forget those that have expired."""
        ended, expired_before = ledger.section(ENDED_SESSIONS), (time.time() - 60) * 1000
        expired = [key for key, until in ended.items() if until < expired_before]
        key = self._key(visitor)
        own = LedgerEntry(ENDED_SESSIONS, key, max(self.until, ended.get(key, 0)))
        return [*(LedgerEntry(ENDED_SESSIONS, each, None) for each in expired if each != key), own]

    def _key(self, visitor: str) -> str:
        return f"{sha256(ascii(visitor).encode()).hexdigest()[:16]}/{self.slot}"
