"""Rows as JSON lines, each an object, in the form in which `follow` prints them."""

from typing import BinaryIO

import pyarrow as pa

from sharing_server.rows.json_lines import write_rows


class JsonLinesWriter:
    """A writer of rows as JSON lines. Its methods block."""

    def __init__(self, target: BinaryIO, schema: pa.Schema) -> None:
        self._target = target

    def write(self, rows: pa.RecordBatch) -> None:
        write_rows(rows, self._target)

    def close(self) -> None:
        pass
