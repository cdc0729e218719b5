"""A server's replies in either response format, as Delta actions."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from sharing_server.follow.definition import Definition, JsonObject
from sharing_server.follow.pieces import Pieces

_PARQUET_KINDS = {"file": "add", "add": "add", "remove": "remove", "cdf": "cdc"}
_PLAIN_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 4}
_FROM_THE_START = -1


@dataclass
class ServerReply:
    """A parsed reply about a table."""

    version: int
    definitions: list[Definition]
    """The table's definitions, in the order of their versions."""
    pieces: Pieces
    file_lines: int = 0
    announced_files: int = 0
    """The metadata's `numFiles`, which is optional."""
    has_ended: bool = False
    """Whether it had an `endStreamAction`."""
    refresh_token: str | None = None
    received: float = field(default_factory=time.time)
    urls_expire: float = math.inf
    last_surplus_version: int | None = None
    """The highest version of the files that were left out for lying past the range."""
    window_date: date | None = None
    """The date that the table's window goes by, if it has one. Rows leave as that date moves."""


def parse_reply(
    version: int,
    lines: Iterable[JsonObject],
    *,
    is_snapshot: bool = False,
    last_version: float = math.inf,
) -> ServerReply:
    """Reads a reply's lines, without those of versions after `last_version`.

    The protocol makes `endingVersion` a hint, so a server may send more than was asked for.
    """
    protocols, metadata = _Timeline(version), _Timeline(version)
    definitions: dict[int, Definition] = {}
    reply = ServerReply(version, [], Pieces(definitions))
    for line in lines:
        for kind, body in line.items():
            if kind == "protocol":
                protocols.add(body, body.get("deltaProtocol", _PLAIN_PROTOCOL))
            elif kind == "metaData":
                metadata.add(body, body.get("deltaMetadata", body))
                reply.announced_files = int(body.get("numFiles") or 0)
                if day := body.get("windowDate"):
                    reply.window_date = date.fromisoformat(day)
            elif kind in _PARQUET_KINDS and (later := _version_of(body, 0)) > last_version:
                reply.last_surplus_version = max(later, reply.last_surplus_version or 0)
            elif kind in _PARQUET_KINDS:
                action = body.get("deltaSingleAction") or _delta_action(kind, body)
                at = version if is_snapshot else _version_of(body, version)
                reply.pieces.add(at, body["id"], body.get("timestamp"), action)
                reply.file_lines += 1
                if expiry := body.get("expirationTimestamp"):
                    reply.urls_expire = min(reply.urls_expire, expiry / 1000)
            elif kind == "endStreamAction":
                reply.has_ended, reply.refresh_token = True, body.get("refreshToken")
    for since in sorted({*protocols.actions, *metadata.actions}):
        if since <= last_version and (in_force := metadata.at(since)) is not None:
            definitions[since] = Definition(protocols.at(since) or _PLAIN_PROTOCOL, in_force)
    reply.definitions += definitions.values()
    reply.pieces.prefer_change_files()
    return reply


class _Timeline:
    """A reply's protocols or its metadata, each under the first version that it holds for.

    Servers differ in the order of these lines, so only their versions count.
    """

    def __init__(self, default_version: int) -> None:
        self._default_version = default_version
        self._first_line: JsonObject | None = None
        self.actions: dict[int, JsonObject] = {}

    def add(self, line: JsonObject, action: JsonObject) -> None:
        if self._first_line is None:
            self._first_line, self.actions[_FROM_THE_START] = line, action
        elif line != self._first_line:  # Each page repeats the first.
            self.actions[_version_of(line, self._default_version)] = action

    def at(self, version: int) -> JsonObject | None:
        earlier = [since for since in self.actions if since <= version]
        return self.actions[max(earlier)] if earlier else None


def _version_of(line: JsonObject, default: int) -> int:
    return default if line.get("version") is None else int(line["version"])


def _delta_action(kind: str, file: JsonObject) -> JsonObject:
    action = {"path": file["url"], "partitionValues": file["partitionValues"], "size": file["size"]}
    return {_PARQUET_KINDS[kind]: action | {"modificationTime": 0, "dataChange": kind != "cdf"}}
