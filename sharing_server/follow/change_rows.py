"""Turns downloaded files into rows, each with its kind of change and its commit."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from sharing_server.follow.definition import CHANGE_COLUMNS, TIMESTAMP
from sharing_server.follow.downloads import FileDownload
from sharing_server.follow.faults import Refused
from sharing_server.rows.data_file import CHANGE_TYPE, DataFile
from sharing_server.rows.faults import FileFault, SchemaMismatch

_CHANGE_OF_ACTION = {"add": "insert", "remove": "delete", "cdc": None}
_CHANGE_TYPES = pa.array(["insert", "delete", "update_preimage", "update_postimage"])

_Part = tuple[str | None, BitMap64, bool]
"""Some rows of a file: their kind of change, unless they say so themselves; a set of positions;
and whether they are the rows in that set or the others."""


def change_rows(
    downloads: Iterable[FileDownload], *, is_snapshot: bool
) -> Iterator[pa.RecordBatch]:
    """Yields the rows of downloaded files as changes. A snapshot's rows are all inserts."""
    for download in downloads:
        try:
            yield from filter(len, _rows(download, is_snapshot))
        except FileFault as fault:
            version = download.piece.version
            raise Refused(f"Cannot read a file of version {version}: {fault}.") from None


def _rows(download: FileDownload, is_snapshot: bool) -> Iterator[pa.RecordBatch]:
    piece = download.piece
    configuration, schema = piece.definition.configuration, piece.definition.row_schema
    logged = next(filter(None, (file.get("partitionValues") for _, file in piece.files)), None)
    if configuration.partition_columns and logged is None and piece.files[0][0] == "remove":
        raise SchemaMismatch("the server does not say which partition it was removed from")
    partition = {c: (logged or {}).get(c.physical_name) for c in configuration.partition_columns}
    file = DataFile(download.content, partition, by_id=configuration.maps_by_id)
    commit = pa.scalar(piece.version), pa.scalar(piece.timestamp, CHANGE_COLUMNS[TIMESTAMP])

    for change, marked, keep_marked in _parts(download, is_snapshot):
        columns = [*configuration.schema.columns, *([] if change else [CHANGE_TYPE])]
        constants = [*([pa.scalar(change)] if change else []), *commit]
        for batch in file.batches(columns, marked, keep_marked=keep_marked):
            if not change and pc.is_in(batch.columns[-1], _CHANGE_TYPES).false_count:
                raise SchemaMismatch(
                    f"it is a change file, but a row has no valid {CHANGE_TYPE.name}"
                )
            added = (pa.repeat(value, len(batch)) for value in constants)
            yield pa.record_batch([*batch.columns, *added], schema)


def _parts(download: FileDownload, is_snapshot: bool) -> list[_Part]:
    piece = download.piece
    wanted = piece.files if is_snapshot else piece.changes
    actions = [
        (action[0], marked)
        for action, marked in zip(piece.files, download.marked, strict=True)
        if action in wanted
    ]
    vectors = dict(actions)
    if len(actions) == 2 and vectors.keys() == {"add", "remove"} and any(vectors.values()):
        # The file stays, and only the rows that one of its two vectors marks have changed.
        old, new = vectors["remove"], vectors["add"]
        return [("delete", new - old, True), ("insert", old - new, True)]
    return [(_CHANGE_OF_ACTION[kind], marked, False) for kind, marked in actions]
