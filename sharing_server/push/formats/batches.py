"""A destination's table as batches of Parquet or CSV files: a snapshot, and then its changes."""

import json
from datetime import UTC, datetime

from sharing_server.config.recipients import utc_text
from sharing_server.doors.export.row_changes import CHANGE_COLUMNS
from sharing_server.push.formats.format import Publication, TableLayout, number_in


class ParquetLayout(TableLayout):
    """Each commit is a batch, which is complete once its manifest is there."""

    keeps_a_table = False
    metadata_folder = "manifests/"

    @staticmethod
    def commit_name(number: int) -> str:
        return f"manifests/{number:010}.json"

    def publications(self) -> list[Publication]:
        return [Publication(self.commit_name(self.entry.commits), self._manifest)]

    def commit_of(self, name: str) -> int | None:
        return number_in(r"manifests/(\d{10})\.json", name)

    def _manifest(self) -> bytes:
        commit = self.entry.commit
        assert commit
        is_snapshot = commit.previous_version is None
        columns = [*self.schema.schema.columns, *(() if is_snapshot else CHANGE_COLUMNS)]
        manifest = {
            "version": 1,
            "id": commit.stamp,
            "batch": commit.number,
            "kind": "snapshot" if is_snapshot else "changes",
            "time": utc_text(datetime.fromtimestamp(commit.time_ms / 1000, UTC)),
            "tableVersion": commit.version,
            "previousTableVersion": commit.previous_version,
            "format": self.entry.format,
            "columns": [{"name": column.name, "type": column.type_text} for column in columns],
            "files": [
                {"path": file.name, "size": file.size, "rows": file.rows, "sha256": file.sha256}
                for file in self.entry.live_files()
            ],
        }
        return json.dumps(manifest, indent=2).encode()


class CsvLayout(ParquetLayout):
    """The same batches, as CSV."""

    suffix = ".csv"
