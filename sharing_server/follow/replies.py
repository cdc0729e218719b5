"""A server's replies in either response format, as Delta actions."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Json = dict[str, Any]

_PARQUET_KINDS = {"file": "add", "add": "add", "remove": "remove", "cdf": "cdc"}
_PLAIN_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 4}
_PHYSICAL_NAME = "delta.columnMapping.physicalName"


@dataclass(frozen=True, eq=False)
class Definition:
    """A protocol and a metadata action, as a server sent them."""

    protocol: Json
    metadata: Json

    @property
    def id(self) -> str:
        return str(self.metadata["id"])

    @cached_property
    def plain_schema(self) -> str:
        """Names and types alone."""
        return self._schema(keep=())

    @cached_property
    def layout(self) -> str:
        """Also tells a column from one that was dropped and added again under its name."""
        return self._schema(keep=(_PHYSICAL_NAME,))

    def _schema(self, keep: tuple[str, ...]) -> str:
        def stripped(node: Json) -> Json:
            if "name" not in node or not isinstance(metadata := node.get("metadata"), dict):
                return node
            kept = {key: metadata[key] for key in keep if key in metadata}
            return node | {"metadata": kept, "nullable": True}

        schema = json.loads(self.metadata["schemaString"], object_hook=stripped)
        return json.dumps(schema, sort_keys=True)


@dataclass
class Piece:
    """What one version does to one file. A remove and an add of it mean something only together."""

    version: int
    id: str
    timestamp: int | None
    definition: Definition
    size: int
    actions: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class Reply:
    """A parsed reply about a table."""

    version: int
    definitions: list[Definition]
    pieces: list[Piece]
    """In the order of their versions."""


def parse_reply(version: int, lines: Iterable[Json]) -> Reply:
    protocol = _PLAIN_PROTOCOL
    definitions: dict[int, Definition] = {}
    files = []
    for line in lines:
        for kind, body in line.items():
            if kind == "protocol":
                protocol = body.get("deltaProtocol", protocol)
            elif kind == "metaData":
                since = body.get("version", version) if definitions else -1
                definitions[since] = Definition(protocol, body.get("deltaMetadata", body))
            elif kind in _PARQUET_KINDS:
                files.append((body, body.get("deltaSingleAction") or _delta_action(kind, body)))

    pieces: dict[tuple[int, str], Piece] = {}
    for file, action in files:
        at, id = key = (file.get("version", version), file["id"])
        if key not in pieces:
            definition = definitions[max(since for since in definitions if since <= at)]
            size = next(iter(action.values())).get("size", 0)
            pieces[key] = Piece(at, id, file.get("timestamp"), definition, size)
        pieces[key].actions.append(action)
    return Reply(version, list(definitions.values()), [pieces[key] for key in sorted(pieces)])


def _delta_action(kind: str, file: Json) -> Json:
    action = {"path": file["url"], "partitionValues": file["partitionValues"], "size": file["size"]}
    return {_PARQUET_KINDS[kind]: action | {"modificationTime": 0, "dataChange": kind != "cdf"}}
