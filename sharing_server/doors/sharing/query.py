"""Requests as frozen values that cannot contradict themselves.

Clients send fields that the protocol does not list, so unknown ones are ignored.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sharing_server.errors import InvalidRequest
from sharing_server.scan.spec import At
from sharing_server.scan.waiting import Wait

Fields = Mapping[str, Any]
"""A JSON body or a query string."""


_USUAL_WAIT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 300


@dataclass(frozen=True)
class FilePaging:
    """A request's `maxFiles` and `pageToken`."""

    max_files: int | None = None
    token: str | None = None

    def __repr__(self) -> str:
        return f"Paging(max_files={self.max_files!r}, token={self.token!r})"


@dataclass(frozen=True)
class Hints:
    """A query's hints as the client sent them, unchecked, since none is a reason to refuse it."""

    json: Any = None
    sql: Any = None
    limit: Any = None


@dataclass(frozen=True)
class SnapshotQuery:
    """A `/query` for the files of one version."""

    at: At | None = None
    hints: Hints = field(default_factory=Hints)
    paging: FilePaging = field(default_factory=FilePaging)
    wants_refresh_token: bool = False
    refresh_token: str | None = None


@dataclass(frozen=True)
class RangeQuery:
    """A `/changes` request, or a `/query` with a starting version."""

    start: At
    end: At | None
    change_feed: bool
    historical_metadata: bool
    historical_protocol: bool
    paging: FilePaging


def parse_wait(parameters: Fields) -> Wait | None:
    """Reads `waitAfterVersion`, which extends the protocol; see docs/streaming.md."""
    _at_most_one(parameters, "waitAfterVersion", "startingTimestamp")
    version = integer(parameters, "waitAfterVersion", least=-1)
    for_own_changes = flag(parameters, "ownChangesOnly")
    if version is None:
        if for_own_changes:
            raise InvalidRequest("ownChangesOnly needs a waitAfterVersion.")
        return None
    seconds = text(parameters, "timeoutSeconds") or str(_USUAL_WAIT_SECONDS)
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", seconds):
        raise InvalidRequest("timeoutSeconds must be a number, 0 or more.")
    table_id = text(parameters, "tableId")
    return Wait(version, min(float(seconds), _LONGEST_WAIT_SECONDS), for_own_changes, table_id)


def parse_query(body: Fields) -> SnapshotQuery | RangeQuery:
    _at_most_one(body, "version", "timestamp", "startingVersion")
    at, start = parse_at(body), integer(body, "startingVersion")
    refresh_token = text(body, "refreshToken")
    if refresh_token and (at is not None or start is not None):
        raise InvalidRequest("A refreshToken already fixes the version; do not also give one.")
    if start is not None:
        return RangeQuery(
            start,
            integer(body, "endingVersion"),
            change_feed=False,
            historical_metadata=True,
            historical_protocol=flag(body, "includeHistoricalProtocol"),
            paging=_paging(body),
        )
    return SnapshotQuery(
        at,
        Hints(
            *(_flat(body.get(key)) for key in ("jsonPredicateHints", "predicateHints", "limitHint"))
        ),
        _paging(body),
        flag(body, "includeRefreshToken"),
        refresh_token,
    )


def parse_changes(parameters: Fields) -> RangeQuery:
    start = parse_at(parameters, "startingVersion", "startingTimestamp")
    if start is None:
        raise InvalidRequest("Changes need a start: give startingVersion or startingTimestamp.")
    return RangeQuery(
        start,
        parse_at(parameters, "endingVersion", "endingTimestamp"),
        change_feed=True,
        historical_metadata=flag(parameters, "includeHistoricalMetadata"),
        historical_protocol=flag(parameters, "includeHistoricalProtocol"),
        paging=_paging(parameters),
    )


def parse_at(fields: Fields, version: str = "version", timestamp: str = "timestamp") -> At | None:
    """Reads a version or a timestamp, and refuses both together."""
    _at_most_one(fields, version, timestamp)
    return moment(fields, timestamp) or integer(fields, version)


def integer(fields: Fields, name: str, least: int = 0) -> int | None:
    value = fields.get(name)
    if value is None:
        return None
    if not re.fullmatch(r"-?[0-9]{1,19}", str(_scalar(value))) or int(value) < least:
        raise InvalidRequest(f"{name} must be a whole number, {least} or more.")
    return int(value)


def moment(fields: Fields, name: str) -> datetime | None:
    """Reads a field as an ISO 8601 time, in UTC unless it has an offset."""
    value = text(fields, name)
    if value is None:
        return None
    # The '+' of an offset becomes a space in a query string that was not escaped.
    value = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", value.strip())
    try:
        parsed = datetime.fromisoformat(value)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidRequest(f"{name} must be a time like 2026-01-31T12:00:00Z.") from None


def flag(fields: Fields, name: str) -> bool:
    value = str(_scalar(fields.get(name))).lower()
    if value not in ("true", "false", "none"):
        raise InvalidRequest(f"{name} must be true or false.")
    return value == "true"


def text(fields: Fields, name: str) -> str | None:
    value = fields.get(name)
    if value is not None and not isinstance(value, str):
        raise InvalidRequest(f"{name} must be a string.")
    return value


def _flat(value: Any) -> Any:
    return [*map(_scalar, value)] if isinstance(value, list) else _scalar(value)


def _scalar(value: Any) -> Any:
    """Replaces a nested value, which no field takes, as printing it could overflow the stack."""
    return ... if value and isinstance(value, list | dict) else value


def _paging(fields: Fields) -> FilePaging:
    return FilePaging(integer(fields, "maxFiles", least=1), text(fields, "pageToken") or None)


def _at_most_one(fields: Fields, *names: str) -> None:
    given = [name for name in names if fields.get(name) is not None]
    if len(given) > 1:
        raise InvalidRequest(f"Give only one of {' and '.join(given)}.")
