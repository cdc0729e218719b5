"""A server's replies in either response format, as Delta actions."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from sharing_server.follow.definition import Definition, JsonObject
from sharing_server.follow.pieces import Pieces

_PARQUET_KINDS = {"file": "add", "add": "add", "remove": "remove", "cdf": "cdc"}
_PLAIN_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 4}


@dataclass
class ServerReply:
    """A parsed reply about a table."""

    version: int
    definitions: list[Definition]
    pieces: Pieces
    file_lines: int = 0
    announced_files: int = 0
    """The metadata's `numFiles`, which is optional."""
    has_ended: bool = False
    """Whether it had an `endStreamAction`."""
    refresh_token: str | None = None
    received: float = field(default_factory=time.time)
    urls_expire: float = math.inf


def parse_reply(
    version: int, lines: Iterable[JsonObject], *, is_snapshot: bool = False
) -> ServerReply:
    protocol = _PLAIN_PROTOCOL
    definitions: dict[int, Definition] = {}
    reply = ServerReply(version, [], Pieces(definitions))
    for line in lines:
        for kind, body in line.items():
            if kind == "protocol":
                protocol = body.get("deltaProtocol", protocol)
            elif kind == "metaData":
                since = _version_of(body, version) if definitions else -1
                definitions[since] = Definition(protocol, body.get("deltaMetadata", body))
                reply.announced_files = int(body.get("numFiles") or 0)
            elif kind in _PARQUET_KINDS:
                action = body.get("deltaSingleAction") or _delta_action(kind, body)
                at = version if is_snapshot else _version_of(body, version)
                reply.pieces.add(at, body["id"], body.get("timestamp"), action)
                reply.file_lines += 1
                if expiry := body.get("expirationTimestamp"):
                    reply.urls_expire = min(reply.urls_expire, expiry / 1000)
            elif kind == "endStreamAction":
                reply.has_ended, reply.refresh_token = True, body.get("refreshToken")
    reply.definitions += definitions.values()
    reply.pieces.prefer_change_files()
    return reply


def _version_of(line: JsonObject, default: int) -> int:
    return default if line.get("version") is None else int(line["version"])


def _delta_action(kind: str, file: JsonObject) -> JsonObject:
    action = {"path": file["url"], "partitionValues": file["partitionValues"], "size": file["size"]}
    return {_PARQUET_KINDS[kind]: action | {"modificationTime": 0, "dataChange": kind != "cdf"}}
