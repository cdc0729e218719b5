"""Reads `jsonPredicateHints` (sharing protocol, "JSON predicates for Filtering")."""

from typing import Any

import orjson

from sharing_server.delta.schema.values import INTEGERS
from sharing_server.delta.skipping.predicate import (
    MIRRORED,
    And,
    Comparison,
    IsNull,
    Not,
    Operator,
    Or,
    Predicate,
    Unknown,
)

_OPERATORS: dict[str, Operator] = {
    "equal": "=",
    "lessThan": "<",
    "lessThanOrEqual": "<=",
    "greaterThan": ">",
    "greaterThanOrEqual": ">=",
}

# Spark drops casts and gives the cast's target as the valueType, so a valueType that disagrees
# with the schema means that something else is being compared.
_COLUMN_TYPES = {
    "bool": frozenset({"boolean"}),
    "int": INTEGERS - {"long"},
    "long": INTEGERS,
    **{name: frozenset({name}) for name in ("string", "date", "float", "double", "timestamp")},
}


def parse_json_hint(hint: str) -> Predicate:
    """Parses a JSON hint into a predicate. Raises ValueError if it is malformed."""
    try:
        return _predicate(orjson.loads(hint))
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _predicate(node: Any) -> Predicate:
    match node["op"], node.get("children"):
        case "and", [_, *_] as children:
            return And(tuple(map(_predicate, children)))
        case "or", [_, *_] as children:
            return Or(tuple(map(_predicate, children)))
        case "not", [child]:
            return Not(_predicate(child))
        case "isNull", [{"op": "column", "name": str(name)} as column]:
            return IsNull((name,), _types(column))
        case "column", _:
            return _comparison(node, "=", {"op": "literal", "value": "true", "valueType": "bool"})
        case operation, [left, right] if operation in _OPERATORS:
            if left["op"] == "literal":
                return _comparison(right, MIRRORED[_OPERATORS[operation]], left)
            return _comparison(left, _OPERATORS[operation], right)
    raise ValueError("an op is unknown, or has the wrong children")


def _comparison(column: Any, operator: Operator, literal: Any) -> Predicate:
    match column, literal:
        # Spark writes a null literal as the text "null".
        case {"op": "column", "name": str(name)}, {"op": "literal", "value": value} if (
            value is not None and value != "null"
        ):
            text = value if isinstance(value, str) else orjson.dumps(value).decode()
            return Comparison((name,), operator, text, _types(column) & _types(literal))
    return Unknown()


def _types(leaf: Any) -> frozenset[str]:
    return _COLUMN_TYPES.get(leaf["valueType"], frozenset())
