"""The lines of a reply that name files, joined from columns, many at a time."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch, Kind
from sharing_server.delta.actions.file_set import MaskedBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Schema
from sharing_server.doors.sharing.client import Format
from sharing_server.scan.id_order import IdOrder
from sharing_server.signing.table_urls import TableUrls
from sharing_server.text_columns import Text, concatenated, hex_digits, join, optional

FILES_PER_CHUNK = 2048
_STATS_BYTES_PER_CHUNK = 1 << 20


@dataclass(frozen=True)
class Stamp:
    """The version and commit time that a snapshot's lines carry."""

    version: int
    timestamp: int


@dataclass(frozen=True)
class _Run:
    """Some rows of a batch, with the parts that both formats have."""

    rows: pa.RecordBatch
    is_change: bool
    id: pa.Array
    url: list[Text]
    common: list[Text]
    envelope: list[Text]

    def by_kind(self, *, remove: str, add: str, cdc: str) -> Text:
        if not self.is_change:
            return add
        texts = {Kind.REMOVE: remove, Kind.ADD: add, Kind.CDC: cdc}
        return pa.array([texts[kind] for kind in sorted(Kind)]).take(self.rows["kind"])


class FileLines:
    """Encodes the file lines of one reply, and counts them."""

    def __init__(self, format: Format, order: IdOrder, urls: TableUrls) -> None:
        self.format = format
        self._order = order
        self._urls = urls
        self.files = 0
        """How many lines have been made so far."""
        self.size = 0
        """The bytes of data that they name."""
        self.size_by_version: dict[int, int] = defaultdict(int)
        """The same for each version of a range."""
        self.schemas: dict[str, Schema] = {}
        """The schemas that the files are to be read under, by their texts."""

    @property
    def is_quick(self) -> bool:
        return self._urls.is_quick

    @property
    def expires_ms(self) -> int | None:
        return self._urls.expires_ms if self.files else None

    def of_snapshot(
        self, part: MaskedBatch, configuration: TableConfiguration, stamp: Stamp | None
    ) -> Iterator[bytes]:
        when = f',"version":{stamp.version},"timestamp":{stamp.timestamp}' if stamp else ""
        return self._encode(part, configuration, when)

    def of_changes(self, batch: FileBatch, configuration: TableConfiguration) -> Iterator[bytes]:
        """Encodes the lines of a range's batch, which has `version` and `timestamp` columns."""
        return self._encode(MaskedBatch(batch), configuration, None)

    def _encode(
        self, part: MaskedBatch, configuration: TableConfiguration, when: str | None
    ) -> Iterator[bytes]:
        batch = part.batch
        self.schemas[configuration.schema.text] = configuration.schema
        ids, stats = self._order.ids(batch), batch["stats"]
        partitions = _partition_values(batch, configuration)
        step = max(
            1, min(FILES_PER_CHUNK, _STATS_BYTES_PER_CHUNK * len(batch) // max(1, stats.nbytes))
        )

        def chunk(start: int) -> bytes:
            rows = batch.rows.slice(start, step)
            span = slice(start, start + len(rows))
            stamps = (
                [',"version":', rows["version"], ',"timestamp":', rows["timestamp"]]
                if when is None
                else [when]
            )
            run = _Run(
                rows,
                is_change=when is None,
                id=hex_digits(ids[span]),
                url=self._urls.of_files(batch, start, len(rows)),
                common=[
                    *(',"partitionValues":', partitions[span], ',"size":', rows["size"]),
                    *optional(',"stats":"', stats[span], '"'),
                ],
                envelope=[*stamps, f',"expirationTimestamp":{self._urls.expires_ms}'],
            )
            parts = self._delta(run) if self.format is Format.DELTA else self._parquet(run)
            lines, sizes = join(*parts, skip_nulls=True), rows["size"]
            if part.mask is not None and part.mask[span].false_count:
                lines, sizes = lines.filter(part.mask[span]), sizes.filter(part.mask[span])
            self.files += len(lines)
            self.size += pc.sum(sizes, min_count=0).as_py()
            if run.is_change:
                self._add_by_version(rows["version"], sizes)
            return bytes(concatenated(lines)) if len(lines) else b""

        return map(chunk, range(0, len(batch), step))

    def _add_by_version(self, versions: pa.Array, sizes: pa.Array) -> None:
        """Adds up the sizes of each run of equal versions, with no Python object for each file."""
        runs = pc.run_end_encode(versions)
        totals = pc.cumulative_sum(sizes.fill_null(0)).take(pc.subtract(runs.run_ends, 1)).tolist()
        for version, before, after in zip(runs.values.tolist(), [0, *totals], totals, strict=False):
            self.size_by_version[version] += after - before

    def _parquet(self, run: _Run) -> list[Text]:
        name = run.by_kind(remove="remove", add="add", cdc="cdf") if run.is_change else "file"
        return [
            *('{"', name, '":{"url":"', *run.url, '","id":"', run.id, '"'),
            *(*run.common, *run.envelope, "}}\n"),
        ]

    def _delta(self, run: _Run) -> list[Text]:
        rows = run.rows
        vector_id, vector = self._deletion_vectors(rows)
        time = rows["time"]
        if run.is_change:
            time = pc.if_else(pc.equal(rows["kind"], int(Kind.CDC)), None, time)
        return [
            *('{"file":{"id":"', run.id, '"', *vector_id, *run.envelope),
            ',"deltaSingleAction":{"',
            run.by_kind(remove="remove", add="add", cdc="cdc"),
            *('":{"path":"', *run.url, '"', *run.common),
            run.by_kind(
                remove=',"dataChange":true,"extendedFileMetadata":true,"deletionTimestamp":',
                add=',"dataChange":true,"modificationTime":',
                cdc=',"dataChange":false',
            ),
            time,
            *optional(',"baseRowId":', rows["base_row_id"]),
            *optional(',"defaultRowCommitVersion":', rows["row_commit_version"]),
            *vector,
            "}}}}\n",
        ]

    def _deletion_vectors(self, rows: pa.RecordBatch) -> tuple[list[Text], list[Text]]:
        """Gives the parts for vectors' ids and descriptors. One in a file gets an absolute URL."""
        if rows["dv_id"].null_count == len(rows):
            return [], []
        files = rows["dv_key"].dictionary_encode()
        # These share a namespace with file ids, and a path cannot hold a line break.
        ids = [sha256(f"dv\n{key}".encode()).hexdigest() for key in files.dictionary.to_pylist()]
        place = pc.coalesce(
            join('"p","pathOrInlineDv":"', self._urls.of_keys(rows["dv_key"])),
            join('"i","pathOrInlineDv":"', rows["dv_inline"]),
        )
        descriptor = join(
            *(',"deletionVector":{"storageType":', place, '"'),
            join(',"offset":', rows["dv_offset"]).fill_null(""),
            *(',"sizeInBytes":', rows["dv_size"], ',"cardinality":', rows["dv_cardinality"], "}"),
        )
        file_ids = pa.array(ids, pa.string()).take(files.indices)
        return optional(',"deletionVectorFileId":"', file_ids, '"'), [descriptor]


def _partition_values(batch: FileBatch, configuration: TableConfiguration) -> pa.DictionaryArray:
    """Gives each file's partition values, with a key for every column.

    Spark needs that, and writers omit nulls.
    """
    keys = configuration.partition_keys

    def derive() -> pa.DictionaryArray:
        logged = batch.partitions()
        texts = [*logged.dictionary.to_pylist(), "{}"]
        complete = [
            json.dumps(dict.fromkeys(keys) | orjson.loads(text), separators=(",", ":"))
            for text in texts
        ]
        return pa.DictionaryArray.from_arrays(logged.indices.fill_null(len(texts) - 1), complete)

    return batch.derived(("partition values", keys), derive)
