"""Turns file actions into rows with the official client's Delta kernel.

The client's own readers end in pandas, which rounds a long integer that has a null beside it, and
they cut commit times to seconds. So this writes the throwaway log itself, and keeps Arrow.
"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby, islice
from pathlib import Path

import delta_kernel_rust_sharing_wrapper as kernel
import pyarrow as pa

from sharing_server.follow.downloads import with_local_files
from sharing_server.follow.replies import Definition, Json, Piece

CHANGE_TYPE, VERSION, TIMESTAMP = "_change_type", "_commit_version", "_commit_timestamp"

_TIME = pa.timestamp("ms", "UTC")


def read_snapshot(pieces: Sequence[Piece]) -> pa.Table:
    """The rows of some files of one version, as inserts."""
    first = pieces[0]
    actions = [action for piece in pieces for action in piece.actions]
    with _log(first.definition, [actions], {}) as url:
        engine = kernel.PythonInterface(url)
        scan = kernel.ScanBuilder(kernel.Table(url).snapshot(engine)).build()
        rows = pa.Table.from_batches(batches := scan.execute(engine), batches.schema)
    rows = rows.append_column(CHANGE_TYPE, pa.repeat("insert", len(rows)))
    rows = rows.append_column(VERSION, pa.repeat(first.version, len(rows)))
    return rows.append_column(TIMESTAMP, pa.repeat(pa.scalar(first.timestamp, _TIME), len(rows)))


def read_changes(pieces: Sequence[Piece]) -> pa.Table:
    """The change rows of pieces that share a definition, in the order of their versions."""
    commits = [list(group) for _, group in groupby(pieces, lambda piece: piece.version)]
    actions = [[action for piece in commit for action in piece.actions] for commit in commits]
    with _log(pieces[0].definition, actions, {"delta.enableChangeDataFeed": "true"}) as url:
        engine = kernel.PythonInterface(url)
        scan = kernel.TableChangesScanBuilder(
            kernel.Table(url), engine, 0, len(commits) - 1
        ).build()
        rows = pa.Table.from_batches(batches := scan.execute(engine), batches.schema)
    # The log's versions count from 0, and so are positions among the commits.
    rows = rows.sort_by(VERSION)
    versions = pa.array([commit[0].version for commit in commits]).take(rows[VERSION])
    times = pa.array([commit[0].timestamp for commit in commits], _TIME).take(rows[VERSION])
    rows = rows.drop_columns([VERSION, TIMESTAMP])
    return rows.append_column(VERSION, versions).append_column(TIMESTAMP, times)


@contextmanager
def _log(definition: Definition, commits: list[list[Json]], settings: Json) -> Iterator[str]:
    configuration = dict(definition.metadata.get("configuration") or {}) | settings
    configuration.pop("delta.enableInCommitTimestamps", None)
    form = {"provider": "parquet", "options": {}}
    metadata = definition.metadata | {"configuration": configuration, "format": form}
    head = [{"protocol": definition.protocol}, {"metaData": metadata}]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "_delta_log")
        log.mkdir()
        local = iter(with_local_files(chain(*commits), log.parent))
        for version, commit in enumerate(commits):
            actions = [*([] if version else head), *islice(local, len(commit))]
            (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))
        yield log.parent.as_uri() + "/"
