"""A destination's table as a Delta table, at the lowest protocol that its types allow."""

from collections.abc import Iterable
from uuid import UUID

import orjson
import pyarrow.parquet as pq

from sharing_server.delta.configuration import TIMESTAMP_NTZ
from sharing_server.push.formats.format import Publication, TableLayout, number_in
from sharing_server.push.journal import DeliveredFile
from sharing_server.writing import log
from sharing_server.writing.statistics import logged_statistics, statistics_properties

_VERSIONS_PER_CHECKPOINT = 20


class DeltaLayout(TableLayout):
    """The journal's commit N is the log's version N - 1."""

    metadata_folder = "_delta_log/"

    def statistics(self, footer: pq.FileMetaData) -> str:
        return logged_statistics(footer, self.schema)

    @staticmethod
    def commit_name(number: int) -> str:
        return f"_delta_log/{number - 1:020}.json"

    def publications(self) -> list[Publication]:
        commit = self.entry.commit
        assert commit
        version = commit.number - 1
        found = [Publication(self.commit_name(commit.number), self._commit)]
        # The log before a rewrite is deleted, as its statistics tell of the rows that were.
        if commit.is_rewrite or (version and version % _VERSIONS_PER_CHECKPOINT == 0):
            hint = orjson.dumps({"version": version, "size": len(self.entry.live_files()) + 2})
            found += [
                Publication(f"_delta_log/{version:020}.checkpoint.parquet", self._checkpoint),
                Publication("_delta_log/_last_checkpoint", lambda: hint, is_pointer=True),
            ]
        return found

    def commit_of(self, name: str) -> int | None:
        version = number_in(r"_delta_log/(\d{20})\.(?:json|checkpoint\.parquet)", name)
        return None if version is None else version + 1

    def _commit(self) -> bytes:
        commit = self.entry.commit
        assert commit
        info = {
            "txnId": commit.stamp,
            "timestamp": commit.time_ms,
            "operation": "WRITE",
            "operationParameters": {},
            "engineInfo": "sharing-server",
            "sourceVersion": commit.version,
        }
        added, (protocol, metadata) = {*commit.added}, self._definition()
        removed = (log.LoggedFile(name, size, 0) for name, size in commit.removed.items())
        return log.encoded_commit(
            [
                {"commitInfo": info},
                protocol,  # BigQuery looks for it in the last commit.
                *([metadata] if commit.is_new_schema or commit.is_rewrite else ()),
                *(log.remove_action(file, commit.time_ms) for file in removed),
                *self._adds(file for file in self.entry.live_files() if file.name in added),
            ]
        )

    def _checkpoint(self) -> bytes:
        return log.encoded_checkpoint([*self._definition(), *self._adds(self.entry.live_files())])

    def _definition(self) -> list[log.LogAction]:
        id, properties = str(UUID(self.entry.id)), statistics_properties(self.schema)
        return [
            {"protocol": log.protocol([TIMESTAMP_NTZ] if self.entry.has_had_ntz else [])},
            {"metaData": log.metadata(id, self.schema.text, properties)},
        ]

    def _adds(self, files: Iterable[DeliveredFile]) -> list[log.LogAction]:
        assert self.entry.commit
        time = self.entry.commit.time_ms
        logged = (log.LoggedFile(file.name, file.size, time, stats=file.stats) for file in files)
        return [*map(log.add_action, logged)]
