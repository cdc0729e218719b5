"""Refresh tokens, with which a client gets new URLs for the files of an earlier reply."""

import time
from dataclasses import asdict, dataclass, field
from typing import Self

from sharing_server.doors.sharing.billing import ReadPosition
from sharing_server.doors.sharing.request import TableRequest
from sharing_server.errors import InvalidRequest
from sharing_server.scan.spec import EarlierScan

_PURPOSE = "refresh token"


@dataclass(frozen=True)
class Refresh(EarlierScan):
    """What a refresh token holds. No hints, as Spark drops some when it refreshes."""

    since: int = field(default_factory=lambda: int(time.time()))

    @classmethod
    def open(cls, request: TableRequest, token: str) -> Self:
        refresh = cls(**request.keyring.open(_PURPOSE, request.granted.grant.binding, token))
        # Renewing without end would amount to time travel.
        longest = request.granted.settings.query_table_page_token_ttl_ms / 1000
        if (
            not request.granted.grant.policy.history_shared
            and time.time() > refresh.since + longest
        ):
            raise InvalidRequest(f"The {_PURPOSE} has expired. Start again without it.")
        return refresh

    def seal(self, request: TableRequest, read: ReadPosition) -> str:
        seconds = request.granted.settings.refresh_token_ttl_ms / 1000
        binding = request.granted.grant.binding
        return request.keyring.seal(_PURPOSE, binding, asdict(self), seconds, note=read.as_note())
