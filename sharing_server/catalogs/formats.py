"""Tells from the names in a folder which kind of table it seems to hold."""

import re
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass

from sharing_server.storage.folder import StoredFolder

_MOST_NAMES = 5000
_UNFINISHED = re.compile(r"\.(inprogress|tmp|temp)\.|\.part-\d+-\d+\.", re.IGNORECASE)
# Hive, Athena and Trino give their files no extension, or only that of a codec.
_PARQUET_NAME = re.compile(
    r"[^.]+|.+\.(parquet|parq|pq|pqt|c\d{3}|snappy|gz|gzip|zstd?|lz4|br|brotli)", re.IGNORECASE
)


@dataclass(frozen=True)
class TableFormat:
    """A kind of table whose log, and not its folder, says which files hold its rows."""

    description: str
    pattern: str
    """A pattern for the path of a file that only such a table has."""
    remedy: str


DELTA = TableFormat(
    "a Delta table", r"_delta_log/", "share that table by its own folder, without `format`"
)
_CONVERT = "convert it to Delta or Iceberg"
TABLE_FORMATS = (
    DELTA,
    TableFormat(
        "an Iceberg table",
        r"metadata/[^/]*(\.metadata\.json(\.gz)?|version-hint\.text)$",
        "add its catalog under `catalogs`, and give the location as catalog://NAME/namespace.table",
    ),
    TableFormat("a Hudi table", r"\.hoodie(/|_partition_metadata)", _CONVERT),
    TableFormat("a Paimon table", r"snapshot/snapshot-\d+$", _CONVERT),
    TableFormat("a transactional Hive table", r"(delete_)?delta_\d{7}_\d{7}[^/]*/", _CONVERT),
    TableFormat("the output of a Spark stream", r"_spark_metadata/", _CONVERT),
)
_PATTERNS = {each: re.compile(f"(?m)(?:^|/){each.pattern}") for each in TABLE_FORMATS}


def format_among(names: Iterable[str]) -> TableFormat | None:
    """Finds the kind of table that some of these paths belong to, at any depth."""
    text = "\n".join(names)
    return next((each for each, pattern in _PATTERNS.items() if pattern.search(text)), None)


def may_be_parquet(name: str) -> bool:
    """Whether a path is named as a finished Parquet file is, and is not hidden."""
    *folders, base = name.split("/")
    # As in Spark, a folder such as _day=1 is a partition.
    if any(f.startswith(".") or (f.startswith("_") and "=" not in f) for f in folders):
        return False
    if base.startswith((".", "_", "~")) or base.endswith(("~", "$folder$")):
        return False
    return bool(_PARQUET_NAME.fullmatch(base)) and not _UNFINISHED.search(base)


async def what_it_holds(folder: StoredFolder) -> str:
    """Says what a folder without a Delta log seems to hold, and what the provider must do."""
    names: list[str] = []
    async with aclosing(folder.walk()) as pages:
        async for page in pages:
            names += (file.name for file in page)
            if len(names) >= _MOST_NAMES:
                break
    if len(names) >= _MOST_NAMES:  # Stores list `data` first.
        names += (file.name for file in await folder.files("metadata", "", "~"))
    if not names:
        return "The folder is empty or missing. The provider must correct the location."
    if any(name.startswith("_delta_log/") for name in names):
        return "Its log has no commits. The provider must restore them, or correct the location."
    found = format_among(names)
    if found is DELTA:
        return "It seems to hold tables in its subfolders. The provider must name one, or discover."
    if found:
        return f"It seems to hold {found.description}. The provider must {found.remedy}."
    if any(may_be_parquet(name) and ".parq" in name.lower() for name in names):
        return "It seems to hold Parquet files. To share them, the provider sets `format: parquet`."
    for kind in ("CSV", "JSON", "ORC", "Avro"):
        if any(f".{kind.lower()}" in name.lower() for name in names):
            return f"It seems to hold {kind} files. The provider must convert them to Parquet."
    return "It holds no files of a known kind. The provider must correct the location."
