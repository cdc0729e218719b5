"""Rows as CSV (RFC 4180) in UTF-8. A null is an empty field, and an empty string is quoted.

With one column a null is quoted too, as readers pass over an empty line.
"""

from enum import Enum
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.doors.export.texts import as_texts
from sharing_server.text_columns import Text, concatenated, join


class Guard(Enum):
    """Which texts get an apostrophe in front, so that a spreadsheet does not run them.

    Each value is a pattern. It also takes the same texts after any apostrophes of their own, so
    that no two values become one, and taking the first apostrophe off gives each back.
    """

    NONE = ""
    FORMULAS = r"(?s)^'*[\s\p{Z}]*(=|[+@-].*(\pL[\w.]*\s*\(|\||['\]]!|'#|\w![\w$]))"
    """Formulas, and what a spreadsheet would take for one that calls a function or a program."""
    SPREADSHEET = r"^'*([\s\p{Z}]*[=+@-]|[\t\r\n])"
    """All that a spreadsheet would not show as it is."""


class CsvWriter:
    """A writer of rows as CSV. Its methods block."""

    def __init__(self, target: BinaryIO, schema: pa.Schema, guard: Guard) -> None:
        """Writes the header."""
        self._target, self._guard = target, guard
        self.write(pa.record_batch([[name] for name in schema.names], schema.names))

    def write(self, rows: pa.RecordBatch) -> None:
        # Alone on its line, an empty field would be taken for no row at all.
        null = '""' if rows.num_columns == 1 else ""
        parts: list[Text] = []
        for values in rows.columns:
            parts += [self._fields(values).fill_null(null), ","]
        self._target.write(concatenated(join(*parts[:-1], "\r\n")))

    def close(self) -> None:
        pass

    def _fields(self, values: pa.Array) -> pa.Array:
        texts, kind = as_texts(values), values.type
        if not (pa.types.is_string(kind) or pa.types.is_binary(kind) or pa.types.is_nested(kind)):
            return texts
        guard: Text = ""
        if self._guard is not Guard.NONE:
            guard = pc.if_else(pc.match_substring_regex(texts, self._guard.value), "'", "")
        return join('"', guard, pc.replace_substring(texts, '"', '""'), '"')
