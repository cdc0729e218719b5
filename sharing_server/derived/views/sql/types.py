"""Spark's types, and its rules for finding one that two values have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sharing_server.delta.schema.columns import Column

MOST_DIGITS = 38
_LEAST_ADJUSTED_SCALE = 6
_INTEGER_DIGITS = {"byte": 3, "short": 5, "integer": 10, "long": 20}
_TIMES = ("date", "timestamp_ntz", "timestamp")
# Timestamps are held without a zone, in UTC, so that no setting of DuckDB's can move them.
_IN_DUCKDB = {
    "void": "INTEGER",
    "boolean": "BOOLEAN",
    "byte": "TINYINT",
    "short": "SMALLINT",
    "integer": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "string": "VARCHAR",
    "binary": "BLOB",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "timestamp_ntz": "TIMESTAMP",
}


@dataclass(frozen=True)
class SqlType:
    """A type, under the name that a Delta schema has for it."""

    kind: str
    precision: int = 0
    scale: int = 0
    parts: tuple[tuple[str, "SqlType"], ...] = ()
    """A struct's fields, an array's element, or a map's key and value."""

    def __str__(self) -> str:
        if self.is_nested:
            return f"{self.kind}<{', '.join(str(part) for _, part in self.parts)}>"
        return f"decimal({self.precision},{self.scale})" if self.is_decimal else self.kind

    @property
    def is_integral(self) -> bool:
        return self.kind in _INTEGER_DIGITS

    @property
    def is_decimal(self) -> bool:
        return self.kind == "decimal"

    @property
    def is_floating(self) -> bool:
        return self.kind in ("float", "double")

    @property
    def is_numeric(self) -> bool:
        return self.is_integral or self.is_decimal or self.is_floating

    @property
    def is_time(self) -> bool:
        """Whether it is a date or a timestamp."""
        return self.kind in _TIMES

    @property
    def is_nested(self) -> bool:
        return bool(self.parts)

    def contains(self, kind: str) -> bool:
        """Whether it is of a kind, or has a part of that kind at any depth."""
        return self.kind == kind or any(part.contains(kind) for _, part in self.parts)

    @property
    def as_decimal(self) -> "SqlType":
        """The decimal type that holds every value of this integral or decimal one."""
        return self if self.is_decimal else decimal(_INTEGER_DIGITS[self.kind], 0)

    @property
    def in_duckdb(self) -> str:
        inner = [part.in_duckdb for _, part in self.parts]
        match self.kind:
            case "decimal":
                return f"DECIMAL({self.precision},{self.scale})"
            case "array":
                return f"{inner[0]}[]"
            case "map":
                return f"MAP({inner[0]}, {inner[1]})"
            case "struct":
                fields = (f"{quoted(name)} {part.in_duckdb}" for name, part in self.parts)
                return f"STRUCT({', '.join(fields)})"
        return _IN_DUCKDB[self.kind]

    @property
    def in_delta(self) -> Any:
        """The type as JSON values for a `schemaString`. Everything may be null."""
        inner = [part.in_delta for _, part in self.parts]
        match self.kind:
            case "array":
                return {"type": "array", "elementType": inner[0], "containsNull": True}
            case "map":
                pair = {"keyType": inner[0], "valueType": inner[1]}
                return {"type": "map", **pair, "valueContainsNull": True}
            case "struct":
                fields = [
                    {"name": name, "type": part.in_delta, "nullable": True, "metadata": {}}
                    for name, part in self.parts
                ]
                return {"type": "struct", "fields": fields}
        return str(self)


VOID, BOOLEAN, STRING, BINARY = map(SqlType, ("void", "boolean", "string", "binary"))
BYTE, SHORT, INTEGER, LONG = map(SqlType, _INTEGER_DIGITS)
FLOAT, DOUBLE = SqlType("float"), SqlType("double")
DATE, TIMESTAMP_NTZ, TIMESTAMP = map(SqlType, _TIMES)


def quoted(name: str) -> str:
    """Writes a name as DuckDB's identifier."""
    return '"' + name.replace('"', '""') + '"'


def decimal(precision: int, scale: int) -> SqlType:
    return SqlType("decimal", precision, scale)


def bounded_decimal(precision: int, scale: int) -> SqlType:
    return decimal(min(precision, MOST_DIGITS), min(scale, MOST_DIGITS))


def adjusted_decimal(precision: int, scale: int) -> SqlType:
    """Gives the type of a result. Past 38 digits Spark drops decimals, but keeps at least six."""
    if precision <= MOST_DIGITS:
        return decimal(precision, scale)
    room = MOST_DIGITS - (precision - scale)
    return decimal(MOST_DIGITS, max(room, min(scale, _LEAST_ADJUSTED_SCALE)))


def array_of(element: SqlType) -> SqlType:
    return SqlType("array", parts=(("element", element),))


def struct_of(fields: Iterable[tuple[str, SqlType]]) -> SqlType:
    return SqlType("struct", parts=tuple(fields))


def type_of(column: Column) -> SqlType | None:
    """Gives a source column's type. None if DuckDB would not treat its values as Spark does."""
    if column.compares_oddly:
        return None
    if column.type == "decimal":
        return decimal(*map(int, (column.parameters or "10,0").rstrip(")").split(",")))
    if column.type in ("struct", "array", "map") and column.children:
        parts = [(child.name, kind) for child in column.children if (kind := type_of(child))]
        if len(parts) < len(column.children):
            return None
        if column.type == "array":
            return array_of(parts[0][1])
        return SqlType(column.type, parts=tuple(parts))
    if column.type == "varchar":
        return STRING
    return SqlType(column.type) if column.type in _IN_DUCKDB.keys() - {"void"} else None


def wider_type(one: SqlType, other: SqlType) -> SqlType | None:
    """Gives the type to which Spark converts two values, to compare or to mix them."""
    if one == other or other == VOID:
        return one
    if one == VOID:
        return other
    if STRING in (one, other):
        return _with_a_string(other if one == STRING else one)
    if one.is_time and other.is_time:
        return max(one, other, key=lambda each: _TIMES.index(each.kind))
    if not (one.is_numeric and other.is_numeric):
        return None
    if one.is_floating or other.is_floating:
        return DOUBLE
    if one.is_integral and other.is_integral:
        return max(one, other, key=lambda each: _INTEGER_DIGITS[each.kind])
    one, other = one.as_decimal, other.as_decimal
    whole = max(one.precision - one.scale, other.precision - other.scale)
    scale = min(max(one.scale, other.scale), MOST_DIGITS - whole)
    return decimal(whole + scale, scale)


def _with_a_string(other: SqlType) -> SqlType | None:
    if other.is_numeric:
        return LONG if other.is_integral else DOUBLE
    return other if other.is_time or other == BOOLEAN else None
