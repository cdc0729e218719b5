"""Refresh tokens, with which a client gets new URLs for the files of an earlier reply."""

import time
from dataclasses import asdict, dataclass, field
from typing import Self

from sharing_server.errors import InvalidRequest
from sharing_server.protocol.call import Call

_PURPOSE = "refresh token"


@dataclass(frozen=True)
class Refresh:
    """Not tied to hints, because Spark drops some of them when it refreshes."""

    table: str
    version: int
    files: str | None
    """The fingerprint of the first reply's files; None if it had more than one page."""
    since: int = field(default_factory=lambda: int(time.time()))

    @classmethod
    def open(cls, call: Call, token: str) -> Self:
        refresh = cls(**call.keyring.open(_PURPOSE, call.grant.binding, token))
        # Renewing without end would amount to time travel.
        longest = call.settings.query_table_page_token_ttl_ms / 1000
        if not call.grant.policy.history_shared and time.time() > refresh.since + longest:
            raise InvalidRequest(f"The {_PURPOSE} has expired. Start again without it.")
        return refresh

    def seal(self, call: Call) -> str:
        seconds = call.settings.refresh_token_ttl_ms / 1000
        return call.keyring.seal(_PURPOSE, call.grant.binding, asdict(self), seconds)
