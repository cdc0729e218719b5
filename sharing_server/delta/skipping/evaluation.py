"""Skips the files that provably hold no row for which a predicate is true."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, Keep
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.bounds import Bounds, partition_bounds, statistics_bounds
from sharing_server.delta.skipping.intervals import Point, interval_of, scale_of
from sharing_server.delta.skipping.predicate import (
    And,
    Comparison,
    IsNull,
    Not,
    OneOf,
    Operator,
    Or,
    Predicate,
)
from sharing_server.delta.skipping.sorted_intervals import SortedIntervals
from sharing_server.turns import turn

MightMatch = Callable[[FileBatch], Keep]
_Points: TypeAlias = pa.Scalar | pa.Array
"""One point for all files, or one for each."""

_OPPOSITE: dict[Operator, Operator] = {"=": "!=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def skip_files(
    files: FileSet,
    predicate: Predicate,
    configuration: TableConfiguration,
    *,
    use_statistics: bool = True,
) -> FileSet:
    """Narrows a set to the files that might hold a row for which the predicate is true."""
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
        """Builds the test of which files might match. None if every file might."""
        match predicate:
            case Not(operand):
                return self.compile(operand, not negated)
            case And(operands) | Or(operands):
                needs_all = isinstance(predicate, And) != negated
                compiled = [self.compile(operand, negated) for operand in operands]
                tests = [test for test in compiled if test]
                if not tests or (not needs_all and len(tests) < len(compiled)):
                    return None
                return partial(_all_of if needs_all else _any_of, tests)
            case Comparison() | OneOf() | IsNull():
                with turn():
                    return self._leaf(predicate, negated)
        return None

    def _leaf(self, leaf: Comparison | OneOf | IsNull, negated: bool) -> MightMatch | None:
        column = self._configuration.schema.find(leaf.column)
        if column is None or column.type not in leaf.types or column.compares_oddly:
            return None
        is_partition = column in self._configuration.partition_columns
        if not is_partition and not self._use_statistics:
            return None
        bounds = partition_bounds if is_partition else statistics_bounds
        if isinstance(leaf, OneOf):
            return _one_of(leaf, negated, column, bounds)

        interval = None if isinstance(leaf, IsNull) else interval_of(leaf.literal, column)
        if isinstance(leaf, Comparison) and interval is None:
            return None
        points = [pa.scalar(point, scale_of(column)) for point in interval or ()]

        def might_match(batch: FileBatch) -> Keep:
            found = bounds(batch, column)
            if isinstance(leaf, IsNull):
                batch.require_intact()
                return found.may_have_values if negated else found.may_have_nulls
            if interval and not negated and _is_beyond(found, leaf.operator, *interval):
                return False
            batch.require_intact()
            with turn():
                return _might_hold(found, leaf.operator, negated, *points)

        return might_match


def _one_of(
    leaf: OneOf, negated: bool, column: Column, bounds: Callable[[FileBatch, Column], Bounds]
) -> MightMatch | None:
    """Builds the test for a list, which holds each file against the one value nearest to it."""
    texts = leaf.literals
    intervals = texts.derived(("intervals", column), lambda: SortedIntervals(texts, column))
    if not (intervals and (negated or intervals.are_all)):
        return None

    def might_match(batch: FileBatch) -> Keep:
        found = bounds(batch, column)
        among = intervals.within(found)
        if not (among or negated):
            return False
        batch.require_intact()
        low, high = intervals.nearest(found, among or range(1))
        with turn():
            return _might_hold(found, "=", negated, low, high)

    return might_match


def _all_of(tests: list[MightMatch], batch: FileBatch) -> Keep:
    mask = None
    for test in tests:
        if (passing := test(batch)) is False:
            return False
        mask = passing if mask is None else pc.and_(mask, passing)
    return mask


def _any_of(tests: list[MightMatch], batch: FileBatch) -> Keep:
    mask: Keep = False
    for test in tests:
        if (passing := test(batch)) is not False:
            mask = passing if mask is False else pc.or_(mask, passing)
    return mask


def _might_hold(
    bounds: Bounds, operator: Operator, negated: bool, low: _Points, high: _Points
) -> pa.Array:
    # NaN is greater than everything in Spark, and fails every comparison in pandas.
    if bounds.may_hide_nan and (negated or operator in (">", ">=")):
        found = bounds.may_have_values
    else:
        overlap = _overlap(bounds, _OPPOSITE[operator] if negated else operator, low, high)
        found = overlap.fill_null(True) if overlap.null_count else overlap
        if bounds.may_have_values.false_count:
            found = pc.and_(found, bounds.may_have_values)
    # SQL drops nulls under NOT, but dataframe libraries keep them.
    return pc.or_(found, bounds.may_have_nulls) if negated else found


def _is_beyond(bounds: Bounds, operator: Operator, low: Point, high: Point) -> bool:
    """Whether a batch's extremes rule all of it out, as often when files arrive in order."""
    lowest, highest = bounds.extent
    if operator in ("=", "<", "<=") and lowest is not None and lowest > high:
        return True
    if bounds.may_hide_nan and operator != "=":
        return False
    return operator in ("=", ">", ">=") and highest is not None and highest < low


def _overlap(bounds: Bounds, operator: Operator, low: _Points, high: _Points) -> pa.Array:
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
