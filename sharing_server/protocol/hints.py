"""Narrows a snapshot by the client's hints. One that cannot be used is logged and ignored."""

import logging
from collections.abc import Callable
from typing import Any

from sharing_server.config.settings import Settings
from sharing_server.delta.definition import Definition
from sharing_server.delta.predicate import And, Predicate, Unknown
from sharing_server.delta.selection import Selection
from sharing_server.delta.skipping import skip_files
from sharing_server.protocol.json_hints import parse_json_hint
from sharing_server.protocol.query import Hints
from sharing_server.protocol.sql_hints import parse_sql_hint

logger = logging.getLogger(__name__)

_LONGEST_HINT = 256 * 1024


def apply_predicates(
    files: Selection, hints: Hints, definition: Definition, settings: Settings
) -> Selection:
    try:
        if hints.json and settings.evaluate_json_predicate_hints:
            predicate = _parsed("jsonPredicateHints", hints.json, parse_json_hint)
            use_statistics = settings.evaluate_json_predicate_hints_v2
            files = skip_files(files, predicate, definition, use_statistics=use_statistics)
        if hints.sql and settings.evaluate_predicate_hints:
            texts = hints.sql if isinstance(hints.sql, list) else [hints.sql]
            if len(str(texts)) > _LONGEST_HINT:
                texts = [str(texts)]  # Too long together, and so ignored as one.
            conditions = tuple(_parsed("predicateHints", text, parse_sql_hint) for text in texts)
            files = skip_files(files, And(conditions), definition)
    except RecursionError:
        logger.info("Ignored a predicate hint that is nested too deeply.")
    return files


def row_limit(hints: Hints) -> int | None:
    """Beside a predicate a limit is ignored: nobody knows how many of a file's rows match."""
    if hints.limit is None or hints.json or hints.sql:
        return None
    text = str(hints.limit)
    if text.isascii() and text.isdecimal() and len(text) < 19:
        return int(text)
    logger.info("Ignored a malformed limitHint: it is not a whole number, 0 or more.")
    return None


def _parsed(name: str, hint: Any, parse: Callable[[str], Predicate]) -> Predicate:
    try:
        if not isinstance(hint, str) or len(hint) > _LONGEST_HINT:
            raise ValueError(f"it is not a string of at most {_LONGEST_HINT} characters")
        return parse(hint)
    except ValueError as error:
        logger.info("Ignored a malformed hint in %s: %.200s", name, error)
        return Unknown()
