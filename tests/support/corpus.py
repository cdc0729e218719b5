"""Public tables from three Delta Lake projects, with the answers that other readers give."""

import json
import os
import tarfile
from pathlib import Path

CORPUS = Path(os.getenv("CORPUS") or Path(__file__).parents[3] / "shared/corpus")
TABLES = json.loads((CORPUS / "expected.json").read_text())["tables"]
READABLE = {name: entry for name, entry in TABLES.items() if entry["expect"] == "read"}
WITH_DATA = {
    name: latest["row_count"]
    for name, entry in READABLE.items()
    if (latest := entry["versions"][str(entry["latest_version"])])["data_files_present"]
}
"""How many rows each has, of those whose latest files are there."""
WITH_EVERY_TYPE = [
    *("data-reader-partition-values", "data-reader-timestamp_ntz", "parquet-all-types"),
    *("data-skipping-basic-stats-all-types", "delta-1.2.1-only-struct-stats"),
    *("kernel-timestamp-int96", "kernel-timestamp-partition-col-ISO8601", "type-widening"),
]
"""Between them, these have statistics and partition values of each type."""


def shared(name):
    return name.replace(".", "_")


def unpack(folder):
    with tarfile.open(CORPUS / "tables.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder
