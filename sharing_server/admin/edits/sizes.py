"""Bounds what one request may change, since every other change waits while it is stored.

The counts read the keys as they were sent, before any model does. They pass over a key that
stays as it is stored, so that an object which an import made larger can still be edited.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from sharing_server.config.document import Document
from sharing_server.errors import ConfigError

MOST_VALUES = 100_000
MOST_ENTRIES = {
    "discover": 100,
    **dict.fromkeys(("schemas", "allowedIps", "exclude", "auxiliaryLocations"), 1000),
    **dict.fromkeys(("tables", "exempt"), 2000),
    **dict.fromkeys(("shares", "formerNames", "accessModes"), 10_000),
    **dict.fromkeys(("partitionFilter", "columns", "hideColumns", "maskColumns"), 20_000),
    **dict.fromkeys(("columnsSince", "renameColumns"), 20_000),
    "rowFilter": 131_072,
}
"""The limit on each key's values, in all of one change. For `rowFilter` it is in characters."""
_MOST_INHERITED = 200_000
_MOST_SECONDS = 3
_MOST_FILTERED = _MOST_PERIODS = 64
_REMEDY = "Make it in smaller steps, or use `sharing-server import`."


def require_modest(values: Document, stored: Document | None = None, tables: int = 0) -> None:
    """Refuses an object's keys if they are too much for one change.

    `tables` is the number of stored tables that the object's `tableDefaults` would bind.
    """
    changed = {key: value for key, value in values.items() if value != (stored or {}).get(key)}
    totals = Counter[str]()
    for section in _sections(changed):
        for key in MOST_ENTRIES.keys() & section.keys():
            totals[key] += _entries(key, section[key])
            require_few(key, totals[key])
        _require_plain_names(section)
    if _count(changed) > MOST_VALUES:
        raise ConfigError(f"One change may have {MOST_VALUES:,} values at most. {_REMEDY}")
    binds_anew = changed.keys() & {"tableDefaults", "schemas", "tables"}
    if binds_anew and _inherited(values, tables) > _MOST_INHERITED:
        raise ConfigError(
            "tableDefaults: their values, times the tables that they bind, may be "
            f"{_MOST_INHERITED:,} at most. Use `sharing-server import`.",
            at=["tableDefaults"],
        )


def require_few(key: str, count: int) -> None:
    """Refuses more entries under a key than one change may have."""
    if count > (most := MOST_ENTRIES[key]):
        unit = "characters" if key == "rowFilter" else "entries"
        raise ConfigError(
            f"{key}: one change may have {most:,} {unit} at most. {_REMEDY}", at=[key]
        )


def effort_limit() -> Callable[[], None]:
    """Gives a check that refuses a change once this thread has computed too long for it.

    It is for what no count foresees, such as comparing long filters for each of many tables.
    """
    end = time.thread_time() + _MOST_SECONDS

    def check() -> None:
        if time.thread_time() > end:
            raise ConfigError(f"This change takes over {_MOST_SECONDS} seconds. {_REMEDY}")

    return check


def _require_plain_names(section: Document) -> None:
    """Refuses what takes long to compare: many partition columns, and deeply nested names."""
    if any(len(each) > _MOST_FILTERED for each in _objects(section.get("partitionFilter"))):
        message = f"partitionFilter: it may have {_MOST_FILTERED} columns at most"
        raise ConfigError(message, at=["partitionFilter"])
    for key in ("columns", "hideColumns", "maskColumns", "columnsSince", "renameColumns"):
        value = section.get(key)
        names = value if isinstance(value, list | dict) else [value]
        if any(isinstance(name, str) and name.count(".") > _MOST_PERIODS for name in names):
            raise ConfigError(f"{key}: a name may have {_MOST_PERIODS} periods at most", at=[key])


def _sections(section: Document) -> Iterator[Document]:
    """Yields an object's keys, and then those of its defaults, its schemas and its tables."""
    yield section
    for key in ("tableDefaults", "schemas", "tables"):
        for inner in _objects(section.get(key)):
            yield from _sections(inner)


def _objects(value: object) -> list[Document]:
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if isinstance(each, dict)]


def _entries(key: str, value: object) -> int:
    if key == "rowFilter" and isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(_entries("", each) for each in value.values())
    return len(value) if isinstance(value, list) else 1


def _count(value: object) -> int:
    """Counts the values inside a list or a map, at any depth. It stops once they are too many."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    count = len(inner)
    for each in inner:
        if count > MOST_VALUES:
            break
        if isinstance(each, list | dict):
            count += _count(each)
    return count


def _inherited(section: Document, stored_tables: int = 0) -> int:
    """Counts each value of a share's or a schema's defaults once for each table that it binds."""
    schemas, tables = _objects(section.get("schemas")), stored_tables
    if "schemas" in section or "tables" in section:
        tables = sum(1 + len(_objects(each.get("tables"))) for each in schemas or [section])
    size = sum(
        _count(defaults) + _entries("rowFilter", defaults.get("rowFilter", "")) // 10
        for defaults in _objects(section.get("tableDefaults"))
    )
    return size * tables + sum(map(_inherited, schemas))
