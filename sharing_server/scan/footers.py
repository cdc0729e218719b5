"""Asks one question of many data files' footers, and keeps the answers in the index."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server import threads
from sharing_server.concurrency import in_parallel, shielded
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.index.footers import FINDINGS, FooterIndex
from sharing_server.delta.parquet.ranged_reads import read_footer
from sharing_server.delta.snapshot import LatestSnapshot
from sharing_server.rows.faults import decoding, reporting_file_faults
from sharing_server.rows.table_files import FileGone, TableFolders, find
from sharing_server.storage.folder import StoredFile

Examine = Callable[[StoredFile, pq.ParquetFile], Awaitable[str]]
"""A function that answers for a file, given its footer. It gives "" if it finds nothing."""

_PARALLEL = 32
_KEPT_AT_ONCE = 4096


@dataclass(frozen=True)
class Footers:
    """One question about the files of one table."""

    latest: LatestSnapshot
    folders: TableFolders
    question: Hashable
    """All that the answers depend on but the file. Change it when `examine` changes its mind."""
    examine: Examine
    is_asked_again: bool = False
    """Whether each file is asked about again before it goes out.

    Then, where the first files are all gone, the rest are taken for vacuumed too.
    """

    async def findings(self, files: FileBatch, among: pa.Array | bool = True) -> pa.RecordBatch:
        """Gives a row of FINDINGS for each file under a mask.

        It has nulls for the other files, and for one that is gone, of which nothing can go out.
        """
        among = pc.and_(pa.repeat(True, len(files)), among)
        nothing = pa.record_batch([pa.nulls(len(files), each.type) for each in FINDINGS], FINDINGS)
        if not among.true_count:
            return nothing
        index = await self.latest.footer_index((self.latest.configuration.id, self.question))
        asked = await threads.compute(files.where, among)
        known = await threads.compute(index.recall, asked)
        if (is_new := known["finding"].is_null()).true_count:
            new, parts = await threads.compute(asked.where, is_new), []
            for start in range(0, len(new), _KEPT_AT_ONCE):
                some = FileBatch(new.rows.slice(start, _KEPT_AT_ONCE))
                # The work is kept if its request gives up, so that a retry gets further.
                reading = threads.start_shared(self._read_and_kept(some, index))
                parts.append(await shielded(reading))
            known = _with_rows(known, is_new, pa.concat_batches(parts))
        return _with_rows(nothing, among, known)

    async def _read_and_kept(self, files: FileBatch, index: FooterIndex) -> pa.RecordBatch:
        keys = files["key"].to_pylist()
        rows = await in_parallel(self._read, keys[:_PARALLEL], _PARALLEL)
        rest, is_hopeless = keys[_PARALLEL:], self.is_asked_again and not any(rows)
        rows += [{}] * len(rest) if is_hopeless else await in_parallel(self._read, rest, _PARALLEL)
        findings = pa.RecordBatch.from_pylist(rows, FINDINGS)
        await threads.blocking(index.remember, files, findings)
        return findings

    async def _read(self, key: str) -> dict[str, object]:
        try:
            stored = StoredFile(*await find(key, self.folders))
        except FileGone:
            return {}
        with reporting_file_faults(stored.file.name), decoding():
            footer = await read_footer(*stored)
            finding = await self.examine(stored, footer)
        return {"size": stored.file.size, "rows": footer.metadata.num_rows, "finding": finding}


def has_finding(findings: pa.RecordBatch) -> pa.Array:
    """Marks the files in which something was found."""
    return pc.not_equal(findings["finding"], "").fill_null(False)


def _with_rows(rows: pa.RecordBatch, mask: pa.Array, others: pa.RecordBatch) -> pa.RecordBatch:
    pairs = zip(rows.columns, others.columns, strict=True)
    return pa.record_batch([pc.replace_with_mask(own, mask, new) for own, new in pairs], FINDINGS)
