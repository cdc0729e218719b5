"""Skips the files that provably hold no row for which a predicate is true."""

from collections.abc import Callable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.skipping.bounds import Bounds, partition_bounds, statistics_bounds
from sharing_server.delta.skipping.intervals import interval_of, scale_of
from sharing_server.delta.skipping.predicate import (
    And,
    Comparison,
    IsNull,
    Not,
    Operator,
    Or,
    Predicate,
)

MightMatch = Callable[[FileBatch], pa.Array]

_FALSE = pa.scalar(False)
_OPPOSITE: dict[Operator, Operator] = {"=": "!=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def skip_files(
    files: FileSet,
    predicate: Predicate,
    configuration: TableConfiguration,
    *,
    use_statistics: bool = True,
) -> FileSet:
    might_match = _Compiler(configuration, use_statistics).compile(predicate, negated=False)
    return files.where(might_match) if might_match else files


class _Compiler:
    """Turns a predicate into a test of files.

    Each NOT is pushed down to the comparisons, as negating "might match" would prove nothing.
    """

    def __init__(self, configuration: TableConfiguration, use_statistics: bool) -> None:
        self._configuration = configuration
        self._use_statistics = use_statistics

    def compile(self, predicate: Predicate, negated: bool) -> MightMatch | None:
        """The test of which files might match. None if every file might."""
        match predicate:
            case Not(operand):
                return self.compile(operand, not negated)
            case And(operands) | Or(operands):
                needs_all = isinstance(predicate, And) != negated
                compiled = [self.compile(operand, negated) for operand in operands]
                tests = [test for test in compiled if test]
                if not tests or (not needs_all and len(tests) < len(compiled)):
                    return None
                combine = pc.and_ if needs_all else pc.or_
                return lambda batch: reduce(combine, (test(batch) for test in tests))
            case Comparison() | IsNull():
                return self._leaf(predicate, negated)
        return None

    def _leaf(self, leaf: Comparison | IsNull, negated: bool) -> MightMatch | None:
        column = self._configuration.schema.find(leaf.column)
        if column is None or column.type not in leaf.types or column.compares_oddly:
            return None
        is_partition = column in self._configuration.partition_columns
        if not is_partition and not self._use_statistics:
            return None
        bounds = partition_bounds if is_partition else statistics_bounds

        if isinstance(leaf, IsNull):
            if negated:
                return lambda batch: bounds(batch, column).may_have_values
            return lambda batch: bounds(batch, column).may_have_nulls

        interval = interval_of(leaf.literal, column)
        if interval is None:
            return None
        low, high = (pa.scalar(point, scale_of(column)) for point in interval)
        return lambda batch: _might_hold(bounds(batch, column), leaf.operator, negated, low, high)


def _might_hold(
    bounds: Bounds, operator: Operator, negated: bool, low: pa.Scalar, high: pa.Scalar
) -> pa.Array:
    # NaN is greater than everything in Spark, and fails every comparison in pandas.
    if bounds.may_hide_nan and (negated or operator in (">", ">=")):
        found = bounds.may_have_values
    elif not negated and _is_beyond(bounds, operator, low, high):
        found = pa.repeat(_FALSE, len(bounds.low))
    else:
        overlap = _overlap(bounds, _OPPOSITE[operator] if negated else operator, low, high)
        found = overlap.fill_null(True) if overlap.null_count else overlap
        if bounds.may_have_values.false_count:
            found = pc.and_(found, bounds.may_have_values)
    # SQL drops nulls under NOT, but dataframe libraries keep them.
    return pc.or_(found, bounds.may_have_nulls) if negated else found


def _is_beyond(bounds: Bounds, operator: Operator, low: pa.Scalar, high: pa.Scalar) -> bool:
    """Whether a batch's extremes rule all of it out, as often when files arrive in order."""
    lowest, highest = bounds.extent
    if operator in ("=", "<", "<=") and lowest is not None and lowest > high.as_py():
        return True
    return operator in ("=", ">", ">=") and highest is not None and highest < low.as_py()


def _overlap(bounds: Bounds, operator: Operator, low: pa.Scalar, high: pa.Scalar) -> pa.Array:
    match operator:
        case "<":
            return pc.less(bounds.low, high)
        case "<=":
            return pc.less_equal(bounds.low, high)
        case ">":
            return pc.greater(bounds.high, low)
        case ">=":
            return pc.greater_equal(bounds.high, low)
        case "=":
            return pc.and_kleene(*(_overlap(bounds, side, low, high) for side in ("<=", ">=")))
        case "!=":
            return pc.or_kleene(*(_overlap(bounds, side, low, high) for side in ("<", ">")))
