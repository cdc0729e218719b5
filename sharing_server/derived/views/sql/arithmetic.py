"""Spark's arithmetic. DuckDB has other result types, and divides decimals as doubles."""

from sharing_server.derived.views.sql import types
from sharing_server.derived.views.sql.casts import cast, unified
from sharing_server.derived.views.sql.parsing import Refusal
from sharing_server.derived.views.sql.terms import DIVISION_BY_ZERO, Term, typed
from sharing_server.derived.views.sql.types import MOST_DIGITS, SqlType

_DIGITS_IN_64_BITS = 18


def require_number(term: Term) -> Term:
    if not term.type.is_numeric:
        raise Refusal(f"a number is needed here, and not {term.type}; add a CAST")
    return term


def beside_a_decimal(left: Term, right: Term) -> tuple[Term, Term]:
    """Gives an operator's whole number beside a decimal as one. A literal keeps its few digits."""

    def converted(term: Term, other: Term) -> Term:
        if not (term.type.is_integral and other.type.is_decimal):
            return term
        kind = term.type.as_decimal
        if isinstance(term.constant, int) and term.type != types.BYTE:
            kind = types.decimal(len(str(abs(term.constant))), 0)
        return Term(cast(term, kind).sql, kind, constant=term.constant)

    return converted(left, right), converted(right, left)


def _operands(left: Term, right: Term) -> tuple[Term, Term]:
    """Gives two decimals, or else two numbers of one type."""
    if types.VOID in (left.type, right.type):
        left, right = unified([left, right])
    left, right = beside_a_decimal(require_number(left), require_number(right))
    if not (left.type.is_decimal and right.type.is_decimal):
        left, right = unified([left, right])
    return left, right


def add_or_subtract(left: Term, operator: str, right: Term) -> Term:
    left, right = _operands(left, right)
    if not left.type.is_decimal:
        return Term(f"({left} {operator} {right})", left.type)
    scale = max(left.type.scale, right.type.scale)
    precision = max(_whole_digits(left), _whole_digits(right)) + scale + 1
    exact = types.bounded_decimal(precision, scale)
    sql = f"{cast(left, exact)} {operator} {cast(right, exact)}"
    return typed(sql, types.adjusted_decimal(precision, scale))


def multiply(left: Term, right: Term) -> Term:
    left, right = _operands(left, right)
    one, other = left.type, right.type
    if not one.is_decimal:
        return Term(f"({left} * {right})", one)
    precision, scale = one.precision + other.precision + 1, one.scale + other.scale
    result, kept = types.adjusted_decimal(precision, scale), max(one.scale, other.scale)
    if scale > MOST_DIGITS:
        raise Refusal("this product has more than 38 decimals; cast a factor to fewer")
    if scale > _DIGITS_IN_64_BITS and result.scale < kept:
        return typed(_product_in_parts(left, right, kept), result)
    if precision - 1 > _DIGITS_IN_64_BITS:  # DuckDB would stay in 64 bits, and overflow.
        left = cast(left, types.bounded_decimal(precision - other.precision + 18, one.scale))
    return typed(f"{left} * {right}", result)


def _product_in_parts(left: Term, right: Term, kept: int) -> str:
    """Multiplies decimals whose exact product needs more than 38 digits, to `kept` decimals.

    All parts have one sign, so cutting off the last cannot change how the sum is rounded.
    """
    wide = f"DECIMAL({MOST_DIGITS},{kept})"
    wholes = [f"CAST(trunc({each}) AS DECIMAL({MOST_DIGITS},0))" for each in (left, right)]
    rests = [f"({each} - {whole})" for each, whole in zip((left, right), wholes, strict=True)]
    parts = (
        f"{wholes[0]} * {right}",
        f"{rests[0]} * {wholes[1]}",
        f"trunc({rests[0]} * {rests[1]}, {kept})",
    )
    return " + ".join(f"CAST({part} AS {wide})" for part in parts)


def divide(left: Term, right: Term, by_zero: str = DIVISION_BY_ZERO) -> Term:
    left, right = _operands(left, right)
    one, other = left.type, right.type
    if one.is_decimal:
        scale = max(6, one.scale + other.precision + 1)
        result = types.adjusted_decimal(_whole_digits(left) + other.scale + scale, scale)
        quotient = decimal_quotient(left, right, result)
    else:
        quotient = Term(f"({cast(left, types.DOUBLE)} / {cast(right, types.DOUBLE)})", types.DOUBLE)
    return _unless_by_zero(quotient, left, right, by_zero)


def decimal_quotient(left: Term, right: Term, result: SqlType) -> Term:
    """Divides two decimals as whole numbers, and rounds half up to the result's scale."""
    shift = result.scale - left.type.scale + right.type.scale
    if abs(shift) > MOST_DIGITS:
        raise Refusal("this quotient has too many decimals; cast an operand to fewer digits")
    dividend = f"({_unscaled(left)} * CAST('{10 ** max(0, shift)}' AS HUGEINT))"
    divisor = f"({_unscaled(right)} * CAST('{10 ** max(0, -shift)}' AS HUGEINT))"
    rounded = f"({dividend} + sign({left}) * (abs({divisor}) // 2)) // {divisor}"
    unit = f"0.{1:0{result.scale}}" if result.scale else "1"
    return typed(
        f"CAST({rounded} AS DECIMAL({MOST_DIGITS},0)) "
        f"* CAST('{unit}' AS DECIMAL({MOST_DIGITS},{result.scale}))",
        result,
    )


def _unscaled(term: Term) -> str:
    """Writes a decimal's digits as a whole number."""
    if term.type.precision + term.type.scale > MOST_DIGITS:
        return f"CAST(replace(CAST({term} AS VARCHAR), '.', '') AS HUGEINT)"
    return f"CAST({term} * CAST('{10**term.type.scale}' AS DECIMAL({MOST_DIGITS},0)) AS HUGEINT)"


def whole_quotient(left: Term, right: Term) -> Term:
    """Translates `div`."""
    left, right = _operands(left, right)
    if not left.type.is_integral:
        raise Refusal("a view has div only for whole numbers")
    quotient = Term(f"({cast(left, types.LONG)} // {cast(right, types.LONG)})", types.LONG)
    return _unless_by_zero(quotient, left, right)


def remainder(left: Term, right: Term, *, positive: bool = False) -> Term:
    """Translates `%`, whose result has the dividend's sign, or else `pmod`."""
    left, right = _operands(left, right)
    result, exact = left.type, "HUGEINT" if left.type.is_integral else left.type.in_duckdb
    if result.is_decimal:
        wholes = sorted(map(_whole_digits, (left, right)))
        scale = max(left.type.scale, right.type.scale)
        if wholes[1] + scale > MOST_DIGITS:
            raise Refusal("this remainder needs more than 38 digits; cast an operand to fewer")
        result, exact = types.decimal(wholes[0] + scale, scale), f"DECIMAL(38,{scale})"
    divisor = f"CAST({right} AS {exact})"
    sql = f"(CAST({left} AS {exact}) % {divisor})"
    if positive:
        sql = f"CASE WHEN {sql} < 0 THEN ({sql} + {divisor}) % {divisor} ELSE {sql} END"
    return _unless_by_zero(typed(sql, result), left, right)


def _unless_by_zero(value: Term, left: Term, right: Term, by_zero: str = DIVISION_BY_ZERO) -> Term:
    if right.constant:
        return value
    fault = f"CASE WHEN {left} IS NOT NULL THEN {by_zero} END"
    return typed(f"CASE WHEN {right} = 0 THEN {fault} ELSE {value} END", value.type)


def _whole_digits(term: Term) -> int:
    return term.type.precision - term.type.scale
