"""Reads a query's hints into a scan's spec. One that cannot be used is logged and ignored."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sharing_server import threads
from sharing_server.config.settings import Settings
from sharing_server.delta.skipping.predicate import And, Predicate, is_within
from sharing_server.doors.sharing.json_hints import parse_json_hint
from sharing_server.doors.sharing.query import Hints
from sharing_server.doors.sharing.sql_hints import parse_sql_hint
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.spec import ScanSpec

logger = logging.getLogger(__name__)

_LONGEST_JSON = 512 << 10
_LONGEST_SQL = 32 << 10
_MOST_TERMS = 2000
_DEEPEST = 200


async def hinted_spec(spec: ScanSpec, hints: Hints, table: GrantedTable) -> ScanSpec:
    """Adds a limit or predicates to a spec. Predicates are parsed on the recipient's threads."""
    if not (hints.json or hints.sql):
        return replace(spec, limit=row_limit(hints))
    return await threads.compute(lambda: with_predicates(spec, hints, table.settings))


def with_predicates(spec: ScanSpec, hints: Hints, settings: Settings) -> ScanSpec:
    """Adds to a spec the predicate hints that the settings allow."""
    predicates = []
    if hints.json and settings.evaluate_json_predicate_hints:
        predicate = _parsed("jsonPredicateHints", [hints.json], _LONGEST_JSON, parse_json_hint)
        if settings.evaluate_json_predicate_hints_v2:
            predicates.append(predicate)
        else:
            spec = replace(spec, partition_predicate=predicate)
    if hints.sql and settings.evaluate_predicate_hints:
        texts = hints.sql if isinstance(hints.sql, list) else [hints.sql]
        predicates.append(_parsed("predicateHints", texts, _LONGEST_SQL, parse_sql_hint))
    return replace(spec, predicate=And(tuple(predicates)))


def row_limit(hints: Hints) -> int | None:
    """Gives the limit hint, if it can be used.

    It is None beside a predicate, even one that is not used: few rows may match.
    """
    if hints.limit is None or hints.json or hints.sql:
        return None
    text = str(hints.limit)
    if text.isascii() and text.isdecimal() and len(text) < 19:
        return int(text)
    logger.info("Ignored a malformed limitHint: it is not a whole number, 0 or more.")
    return None


def _parsed(
    name: str, hints: Sequence[Any], longest: int, parse: Callable[[str], Predicate]
) -> Predicate:
    """Parses hints into one predicate, leaving out those that cannot be used."""
    usable, reason = [], None
    if not all(isinstance(hint, str) for hint in hints):
        hints, reason = (), "it is not a string"
    elif sum(len(hint) + 1 for hint in hints) - 1 > longest:
        hints, reason = (), f"it has over {longest} characters"
    for hint in hints:
        try:
            usable.append(parse(hint))
        except ValueError as error:
            reason = str(error)
    if not is_within(And(tuple(usable)), _MOST_TERMS, _DEEPEST):
        usable, reason = [], f"it has over {_MOST_TERMS} terms or {_DEEPEST} levels"
    if reason:
        logger.info("Ignored a hint in %s: %.200s", name, reason)
    return And(tuple(usable))
