"""What well-known clients fail on although it is served, as tests with the real ones show."""

from collections.abc import Collection
from dataclasses import dataclass

from sharing_server.admin.file_check import Oddity
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.values import ORDERED
from sharing_server.doors.sharing.client import Client, Format
from sharing_server.scan.reader import Engine
from sharing_server.scan.rehearsal import Prospect

# No reader feature announces other types, so such a table is served, and then only Spark reads it.
_COMMON_TYPES = ORDERED | {"binary", "struct", "array", "map", "variant"}
_FAR_YEARS = {Oddity.FAR_DATES, Oddity.FAR_PARTITIONS}
_BEYOND_THE_KERNEL = {*_FAR_YEARS, Oddity.LOOSE_DECIMALS, Oddity.SHREDDED, Oddity.OTHER_TYPES}
"""What the Python client fails on in the delta format, which it reads with Delta's kernel."""


@dataclass(frozen=True)
class Limit:
    """Why some of a door's engines cannot read a table."""

    engines: tuple[str, ...]
    cause: str


def limit_of_client(client: Client, prospect: Prospect, oddities: Collection[Oddity]) -> str | None:
    """Says why a Delta Sharing client would fail on what it is given."""
    if client.is_spark:
        return _having({Oddity.NANOSECONDS}, oddities)
    schema = prospect.shown.schema
    if client.format_for(prospect.requirements) is Format.DELTA:
        return _having_types(schema.types - _COMMON_TYPES) or _having(_BEYOND_THE_KERNEL, oddities)
    if others := {column.type for column in schema.columns} - _COMMON_TYPES:
        return _having_types(others)
    if any(column.type == "binary" for column in prospect.shown.partition_columns):
        return "This table has a binary partition column."
    return _having(_FAR_YEARS, oddities)


def limits_of_engines(
    kind: Engine, shown: TableConfiguration, names: Collection[str], oddities: Collection[Oddity]
) -> list[Limit]:
    """Says which engines would fail on what they are given. `names` are the table's three."""
    far_partitions, path = _having({Oddity.FAR_PARTITIONS}, oddities), _ambiguous_path(shown)
    ambiguous = path and f"This table has two columns that are both written {path}."
    odd_name = None if "".join(names).isascii() else "This table has a name that is not ASCII."
    causes: list[tuple[tuple[str, ...], str | None]]
    if kind is Engine.ICEBERG:
        causes = [
            (("PyIceberg", "Polars", "ClickHouse"), ambiguous),
            (("ClickHouse",), odd_name or _having(_FAR_YEARS, oddities)),
        ]
    else:
        intervals = {name for name in shown.schema.types if name.startswith("interval")}
        variants = _having_types(shown.schema.types & {"variant"})
        causes = [
            (("Polars", "DuckDB", "ClickHouse"), odd_name),
            (("DuckDB", "ClickHouse"), _having_types(intervals)),
            (("ClickHouse",), variants or ambiguous or _having({Oddity.FAR_DATES}, oddities)),
            (("deltalake",), far_partitions),
        ]
    return [Limit(engines, cause) for engines, cause in causes if cause]


def _having(fatal: Collection[Oddity], present: Collection[Oddity]) -> str | None:
    found = [oddity.value for oddity in Oddity if oddity in fatal and oddity in present]
    return f"This table has {' and '.join(found)}." if found else None


def _having_types(types: Collection[str]) -> str | None:
    return f"This table has columns of type {' and '.join(sorted(types))}." if types else None


def _ambiguous_path(shown: TableConfiguration) -> str | None:
    """Finds a dotted path that a column `a.b` shares with the field `b` of a struct `a`."""
    seen, pending = set[str](), [(column.name, column) for column in shown.schema.columns]
    while pending:
        path, column = pending.pop()
        if path in seen:
            return path
        seen.add(path)
        pending += [(f"{path}.{child.name}", child) for child in column.children]
    return None
