"""Rows as CSV (RFC 4180) in UTF-8. A null is an empty field, and an empty string is quoted.

With one column a null is quoted too, as readers pass over an empty line.
"""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.doors.export.texts import as_texts
from sharing_server.text_columns import Text, concatenated, join

_FORMULA = r"^(\s*[=+@-]|[\t\r\n])"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


class CsvWriter:
    """A writer of rows as CSV. Its methods block."""

    def __init__(self, target: BinaryIO, schema: pa.Schema, *, guards_formulas: bool) -> None:
        """Writes the header.

        With `guards_formulas`, text that a spreadsheet would run gets an apostrophe in front.
        """
        self._target, self._guards_formulas = target, guards_formulas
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
        if self._guards_formulas:
            matches = (pc.match_substring_regex(texts, each) for each in (_FORMULA, _NUMBER))
            guard = pc.if_else(pc.and_not(*matches), "'", "")
        return join('"', guard, pc.replace_substring(texts, '"', '""'), '"')
