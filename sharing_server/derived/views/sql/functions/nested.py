"""Functions of structs, arrays and maps."""

from sharing_server.derived.views.sql.casts import implicitly
from sharing_server.derived.views.sql.functions.signatures import Function
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import Term, failure, string_sql, typed
from sharing_server.derived.views.sql.types import (
    INTEGER,
    STRING,
    VOID,
    array_of,
    quoted,
    struct_of,
)


def field_of(struct: Term, name: str) -> Term:
    if struct.type.kind != "struct":
        raise Refusal(f"only a struct has fields, and this is {struct.type}")
    for field, kind in struct.type.parts:
        if field.lower() == name.lower():
            return Term(f"struct_extract({struct}, {string_sql(field)})", kind, name)
    fields = ", ".join(field for field, _ in struct.type.parts)
    raise Refusal(f"there is no field {name}; there are {fields}")


def is_field(term: Term) -> bool:
    return term.sql.startswith("struct_extract(")


def item_of(container: Term, key: Term) -> Term:
    """Translates `container[key]`. An array counts from 0."""
    if container.type.kind == "map":
        (_, key_type), (_, value_type) = container.type.parts
        if key.type != key_type or key_type.is_nested or key_type.is_floating:
            raise Refusal(f"a view cannot look up {key.type} in {container.type}")
        return Term(f"map_extract_value({container}, {key})", value_type)
    if container.type.kind != "array":
        raise Refusal(f"only an array or a map has items, and this is {container.type}")
    index = implicitly(key, INTEGER)
    return typed(
        f"CASE WHEN len({container}) + {index} IS NULL THEN NULL "
        f"WHEN {index} < 0 OR {index} >= len({container}) "
        f"THEN {failure('an array has no such index', index)} "
        f"ELSE list_extract({container}, {index} + 1) END",
        container.type.parts[0][1],
    )


def _size(container: Term) -> Term:
    if container.type.kind not in ("array", "map"):
        raise Refusal(f"only an array or a map has a size, and this is {container.type}")
    return typed(
        f"{'len' if container.type.kind == 'array' else 'cardinality'}({container})", INTEGER
    )


def _sort_array(array: Term) -> Term:
    if array.type.kind != "array" or array.type.parts[0][1].is_nested:
        raise Refusal(f"a view sorts only arrays of plain values, and this is {array.type}")
    return Term(f"list_sort({array}, 'ASC', 'NULLS FIRST')", array.type)


def _array_join(array: Term, separator: Term) -> Term:
    if array.type != array_of(STRING):
        raise Refusal(f"only an array of strings can be joined, and this is {array.type}")
    joined = f"array_to_string({array}, {string_sql(separator.constant_text('the separator'))})"
    return Term(f"(CASE WHEN {array} IS NOT NULL THEN coalesce({joined}, '') END)", STRING)


def _named_struct(*arguments: Term) -> Term:
    names = [name.constant_text("a field's name") for name in arguments[::2]]
    values = arguments[1::2]
    if not values or len({name.lower() for name in names if name}) != len(arguments) / 2:
        raise Refusal("named_struct takes different names, each followed by its value")
    if any(value.type == VOID for value in values) or "\0" in "".join(names):
        raise Refusal("each field needs a plain name and a type; CAST a NULL")
    fields = list(zip(names, values, strict=True))
    packed = ", ".join(f"{quoted(name)} := {value}" for name, value in fields)
    return Term(f"struct_pack({packed})", struct_of((name, value.type) for name, value in fields))


FUNCTIONS: dict[str, Function] = {
    "array_join": _array_join,
    "cardinality": _size,
    "named_struct": _named_struct,
    "size": _size,
    "sort_array": _sort_array,
}
