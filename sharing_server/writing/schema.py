"""The columns of a table that is written here: a source's, in types that any Delta reader has."""

import json
from collections.abc import Sequence
from typing import Any

from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import Schema

_STAND_INS = {"void": "string", "char": "string", "varchar": "string"}


class PortableSchema:
    """A schema without column mapping, in which every field may be null."""

    def __init__(self, struct: Any, partitioned_by: Sequence[str] = ()) -> None:
        """Takes the JSON of a `schemaString` whose fields have no metadata but comments."""
        self.text = json.dumps(_portable(struct))
        self.schema = Schema(self.text, mapped=False)
        self.partitioned_by = list(partitioned_by)
        self.partition_columns = [
            c for name in partitioned_by for c in self.schema.columns if c.name == name
        ]
        self.arrow = arrow_schema(self.schema.columns)


def _portable(kind: Any) -> Any:
    if isinstance(kind, str):
        if kind.startswith("interval "):
            return "integer" if kind.split()[1] in ("year", "month") else "long"
        return _STAND_INS.get(kind.partition("(")[0], kind)
    match kind["type"]:
        case "udt":
            return _portable(kind["sqlType"])
        case "struct":
            fields = [
                each | {"type": _portable(each["type"]), "nullable": True}
                for each in kind["fields"]
            ]
            return kind | {"fields": fields}
    parts = kind.keys() & {"elementType", "keyType", "valueType"}
    return kind | {part: _portable(kind[part]) for part in parts}
