"""Bounds, by address, the requests that are refused for want of valid credentials.

Credentials are checked first, which touches no storage. Only a failure is counted here, so a
recipient behind the same address as a flood never notices it.
"""

import logging
import time
from collections import Counter
from ipaddress import IPv6Address, IPv6Network, ip_address

from sharing_server.errors import TooManyRequests
from sharing_server.telemetry.audit import AuditLog, Event, new_request_id

logger = logging.getLogger(__name__)

_BURST_SECONDS = 40  # When a job's URLs expire, all of its tasks should still be told why.
_MOST_ADDRESSES = 1000
_OTHERS = "other addresses"
_REPORT_SECONDS = 10


class UnauthenticatedLimit:
    """A limit on each address's rate of requests without valid credentials.

    Past the limit, an address gets 429s that are summed up in one audit record now and then.
    """

    def __init__(self) -> None:
        self._paid_off_at: dict[str, float] = {}
        self._throttled: Counter[str] = Counter()
        self._next_report = self._next_sweep = 0.0

    def count(self, address: str, per_second: int) -> TooManyRequests | None:
        """Counts a failure, and gives the error to answer with if its address is over the limit."""
        now = time.monotonic()
        source = self._source(address, now)
        paid_off_at = max(now, self._paid_off_at.get(source, now)) + 1 / per_second
        if paid_off_at <= now + _BURST_SECONDS:
            self._paid_off_at[source] = paid_off_at
            return None
        self._throttled[source] += 1
        return TooManyRequests(
            f"Your address has sent over {per_second} requests a second without valid "
            "credentials (limits.unauthenticatedPerSecond). Check the profile file."
        )

    def report(self, audit: AuditLog, *, when_due: bool = False) -> None:
        """Writes one audit record for each address that was throttled since the last report."""
        if not self._throttled or (when_due and time.monotonic() < self._next_report):
            return
        throttled, self._throttled = self._throttled, Counter()
        self._next_report = time.monotonic() + _REPORT_SECONDS
        for source, count in throttled.items():
            event = Event(new_request_id(), "throttled", source, requests=count)
            event.status, event.error_code = TooManyRequests.status, TooManyRequests.code
            audit.write(event)
        logger.warning("Throttled %d requests without valid credentials.", throttled.total())

    def _source(self, address: str, now: float) -> str:
        """Gives the key to count an address under. Past a number of them, all others share one."""
        if now > self._next_sweep:
            self._paid_off_at = {key: at for key, at in self._paid_off_at.items() if at > now}
            self._next_sweep = now + 1
        source = _subscriber(address)
        has_room = source in self._paid_off_at or len(self._paid_off_at) < _MOST_ADDRESSES
        return source if has_room else _OTHERS


def _subscriber(text: str) -> str:
    """Gives an address, or for IPv6 its /64, since whoever has one of those has them all."""
    try:
        address = ip_address(text)
    except ValueError:
        return text
    if not isinstance(address, IPv6Address):
        return text
    return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
