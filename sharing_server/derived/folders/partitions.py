"""Reads `key=value` folders as partitions, as Hive and Spark write them."""

import re
from collections.abc import Collection
from urllib.parse import unquote

from sharing_server.delta.schema.values import parse_value

Partition = dict[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Only in their one spelling, as a code such as 007 is no number.
_SPELLINGS = {"long": re.compile(r"0|-?[1-9][0-9]*"), "date": re.compile(r"\d{4}-\d\d-\d\d")}


def partition_of(name: str) -> Partition:
    """Gives the partition values in a file's path. Folders without `=` are passed through."""
    text = name.encode(errors="surrogateescape").decode(errors="replace")
    pairs = (folder.partition("=") for folder in text.split("/")[:-1])
    return {
        unquote(key): None if value in ("", _NULL) else unquote(value)
        for key, is_pair, value in pairs
        if key and is_pair
    }


def partition_type(values: Collection[str], earlier: str | None) -> str:
    """Gives the type of a partition column. It keeps its earlier one while the values fit that."""
    if earlier:
        return earlier if _fits(values, earlier) else "string"
    return next((kind for kind in _SPELLINGS if values and _fits(values, kind)), "string")


def _fits(values: Collection[str], kind: str) -> bool:
    if kind not in _SPELLINGS:
        return kind == "string"
    try:
        return all(
            _SPELLINGS[kind].fullmatch(v) and parse_value(v, kind) is not None for v in values
        )
    except ValueError:
        return False
