"""One shared table, and the protocol's routes about it."""

import json
import math
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from copy import copy
from typing import NamedTuple, Self

import requests

from sharing_server.errors import ConfigError, FollowError
from sharing_server.follow.client import WITHOUT_URLS, SharingClient, error_of
from sharing_server.follow.definition import JsonObject
from sharing_server.follow.faults import PassingFault, Refused
from sharing_server.follow.replies import ServerReply, parse_reply

VERSIONS_PER_REQUEST = 100

_WAIT_SECONDS = 30
_SECONDS_BETWEEN_FULL_LOOKS = 300
_READ_BYTES = 64 << 10
_VERSION_HEADER = "Delta-Table-Version"
_OWN_CHANGES_HEADER = "Own-Changes"
_UNCHANGED_HEADER = "Unchanged-Until"


class Polled(NamedTuple):
    """What a poll says of the versions after the one that it asked from."""

    unchanged_until: int
    """The version up to which nothing has changed for this recipient."""
    needs_a_look: bool


class Remote:
    """A shared table on any Delta Sharing server. Passing faults are retried."""

    def __init__(
        self,
        url: str,
        poll_seconds: float,
        patience_seconds: float,
        client: SharingClient | None = None,
    ) -> None:
        """Takes a table's `url`, which is PROFILE#SHARE.SCHEMA.TABLE.

        With the `client` of a profile it is only SHARE.SCHEMA.TABLE, and a name may hold a "#".
        """
        profile, _, self.name = ("", "", url) if client else url.rpartition("#")
        names = self.name.rsplit(".", 2)
        if not (client or profile) or len(names) != 3 or not all(names):
            raise ConfigError(f"{url!r} must be like profiles/demo.share#share.schema.table")
        self._client = client or SharingClient(profile, patience_seconds)
        self._url = self._client.url("shares", names[0], "schemas", names[1], "tables", names[2])
        self._poll_seconds = poll_seconds
        self.patience_seconds = patience_seconds
        self._headers: dict[str, str] = {}
        self._has_window = False
        self._next_full_look = 0.0

    def without_urls(self) -> Self:
        """Gives the same table, for comparing the ids of files that will not be fetched."""
        remote = copy(self)
        remote._headers = WITHOUT_URLS
        return remote

    def metadata(self) -> ServerReply:
        latest = self._ask("metadata", {"withoutTotals": "true"})
        self._has_window = latest.window_date is not None
        self._next_full_look = time.monotonic() + _SECONDS_BETWEEN_FULL_LOOKS
        return latest

    def require_version(self, version: int, latest: int) -> None:
        """Refuses a table that has gone back from a version."""
        if not self._has_reached(version, latest):
            raise Refused(f"The table has gone back from version {version} to {latest}.")

    def snapshot(self, version: int | None) -> ServerReply:
        """Asks for the files of a version, or of the latest.

        Only the latest needs no shared history.
        """
        if version is None:
            return self._ask("query", {"includeRefreshToken": True})
        try:
            return self._ask("query", {"version": version})
        except Refused:
            if (latest := self.snapshot(None)).version != version:
                raise
            return latest

    def snapshot_without_history_check(self, earlier: ServerReply) -> ServerReply:
        """Asks for the files of an earlier snapshot again, with new URLs."""
        if earlier.refresh_token:
            with suppress(Refused):
                fields = {"includeRefreshToken": True, "refreshToken": earlier.refresh_token}
                return self._ask("query", fields)
        return self.snapshot(earlier.version)

    def changes(self, first: int, last: int) -> ServerReply:
        """Asks for the change data feed of a range of versions."""
        bounds = {"startingVersion": first, "endingVersion": last}
        history = {"includeHistoricalMetadata": "true", "includeHistoricalProtocol": "true"}
        return self._ask("changes", bounds | history)

    def added_and_removed(self, first: int, last: int) -> ServerReply:
        """Asks for the files that some versions added and removed, which needs no change feed."""
        bounds = {"startingVersion": first, "endingVersion": last}
        return self._ask("query", bounds | {"includeHistoricalProtocol": True})

    def wait_past(self, version: int, table_id: str) -> Polled:
        """Waits for a change after a version, or until the next poll is due.

        Other servers ignore the parameters and answer at once: that is a poll.
        """
        next_poll = time.monotonic() + self._poll_seconds
        # A window moves without a commit, and so without ending a wait.
        seconds = min(_WAIT_SECONDS, int(self._poll_seconds)) if self._has_window else _WAIT_SECONDS
        latest, polled = self._poll(version, table_id, seconds)
        if latest <= version:
            time.sleep(max(0, next_poll - time.monotonic()))
        return polled

    def poll(self, version: int, table_id: str) -> Polled:
        """Gives what `wait_past` gives when its time is up, without waiting."""
        return self._poll(version, table_id, seconds=0)[1]

    def _poll(self, version: int, table_id: str, seconds: int) -> tuple[int, Polled]:
        """Gives the latest version, and what the reply says of those after one."""
        wait = {"waitAfterVersion": version, "timeoutSeconds": seconds}
        own = {"ownChangesOnly": "true", "tableId": table_id}

        def ask() -> Mapping[str, str]:
            with self._client.request("GET", f"{self._url}/version", params=wait | own) as response:
                response.content  # noqa: B018 (a body that was read frees the connection)
                return response.headers

        try:
            headers = self._client.patiently(ask)
        except Refused:  # If it is about the table, the next request will say.
            return version, Polled(version, needs_a_look=True)
        latest, until = int(headers[_VERSION_HEADER]), int(headers.get(_UNCHANGED_HEADER, version))
        # One is due now and then, as a provider can change the metadata between two polls.
        is_look_due = self._has_window or time.monotonic() > self._next_full_look
        is_quiet = headers.get(_OWN_CHANGES_HEADER) == "none" and until > version
        return latest, Polled(until, needs_a_look=is_look_due or not is_quiet)

    def _ask(self, route: str, fields: JsonObject) -> ServerReply:
        return self._client.patiently(lambda: self._ask_once(route, fields))

    def _ask_once(self, route: str, fields: JsonObject) -> ServerReply:
        with self._request(route, fields) as response:
            lines = self._pages(response, route, fields)
            is_snapshot = route == "query" and "startingVersion" not in fields
            reply = parse_reply(
                int(response.headers[_VERSION_HEADER]),
                lines,
                is_snapshot=is_snapshot,
                last_version=fields.get("endingVersion", math.inf),
            )
        if "startingVersion" in fields:
            self._require_range(reply, fields["startingVersion"], fields["endingVersion"])
        # Without an end line, a snapshot's count of its files is all that there is to go by.
        is_uncertain = is_snapshot and not reply.has_ended
        if not reply.definitions or (is_uncertain and reply.file_lines < reply.announced_files):
            raise PassingFault(f"A reply about {self.name} was cut short.")
        return reply

    def _require_range(self, reply: ServerReply, first: int, last: int) -> None:
        """Fails on a file of another version, unless it is a later one that the table does have.

        Such a file comes again with its own range. Any other would be lost.
        """
        is_right = reply.pieces.count_between(first, last) == len(reply.pieces)
        if is_right and reply.last_surplus_version is not None:
            is_right = self._has_reached(reply.last_surplus_version, self.metadata().version)
        if not is_right:
            raise FollowError(f"Asked for versions {first} to {last}, the server sent others.")

    def _has_reached(self, version: int, latest: int) -> bool:
        """Whether the table has a version, though a replica that lags gave an earlier latest."""
        if latest < version:
            try:
                self._ask("metadata", {"version": version})
            except Refused:
                return False
        return True

    def _pages(
        self, response: requests.Response, route: str, fields: JsonObject
    ) -> Iterator[JsonObject]:
        """Yields the lines of a response, and of any pages that follow it."""
        token = yield from self._lines(response, route)
        while token:
            with self._request(route, fields | {"pageToken": token}) as page:
                token = yield from self._lines(page, route)

    def _lines(
        self, response: requests.Response, route: str
    ) -> Generator[JsonObject, None, str | None]:
        """Yields the lines of one page, and returns the next page's token."""
        line: JsonObject = {}
        for text in filter(None, response.iter_lines(_READ_BYTES)):
            line = json.loads(text)
            yield line
        end = line.get("endStreamAction")
        capabilities = response.headers.get("delta-sharing-capabilities", "").lower()
        if end is None and route != "metadata" and "includeendstreamaction=true" in capabilities:
            raise PassingFault(f"A reply about {self.name} was cut short.")
        if end and end.get("errorMessage"):
            raise error_of(end.get("httpStatusErrorCode") or 500, end["errorMessage"])
        return end and end.get("nextPageToken")

    def _request(self, route: str, fields: JsonObject) -> AbstractContextManager[requests.Response]:
        method, place = ("POST", "json") if route == "query" else ("GET", "params")
        needs_history = "version" in fields or "startingVersion" in fields
        url = f"{self._url}/{route}"
        return self._client.request(
            method, url, needs_history=needs_history, headers=self._headers, **{place: fields}
        )
