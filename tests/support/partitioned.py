"""A table for each type of partition column, with filters that Spark and Trino both take."""

from sharing_server.scan.engines import files
from tests.support.logs import Log, field, metadata, protocol

VALUES = {
    "byte": ("TINYINT", ["-128", "-1", "0", "127"]),
    "short": ("SMALLINT", ["-32768", "-1", "256", "32767"]),
    "integer": ("INTEGER", ["-2147483648", "-1", "256", "2147483647"]),
    "long": ("BIGINT", ["-9223372036854775807", "-1", "4294967296", "9223372036854775807"]),
    "boolean": ("BOOLEAN", ["false", "true"]),
    "string": ("STRING", ["B", "a b%", "é", "日本"]),
    "date": ("DATE", ["1900-01-01", "1969-12-31", "2024-02-29", "9999-12-31"]),
    "timestamp": ("TIMESTAMP", ["1969-12-31 23:59:59", "2024-02-29 12:00:00.123"]),
    "timestamp_ntz": ("TIMESTAMP_NTZ", ["1969-12-31 23:59:59", "2024-02-29 12:00:00.000001"]),
    "decimal(9,2)": ("DECIMAL(9,2)", ["-1.29", "-1.28", "0.00", "1.27", "1.28"]),
    "decimal(38,0)": ("DECIMAL(38,0)", ["-" + "9" * 38, "-1", "128", "9" * 38]),
    "double": ("DOUBLE", ["-1.5", "0.1", "1.0E300"]),
    "binary": ("BINARY", ["A", "a", "ab"]),
}
"""By Delta's name for a type: Spark's, and values in ascending order."""


def in_small_manifests():
    """To `prepare` a process: a table has several manifests, so their summaries matter."""
    files._FILES_PER_PART = 2


def name_of(kind):
    return "by_" + kind.replace("(", "_").replace(",", "_").rstrip(")")


def partitioned_tables(folder):
    """In each, the row with the id n has the nth value in `p`, and the one with -1 has null."""
    tables = {}
    for kind, (_, values) in VALUES.items():
        features = ["timestampNtz"] if kind == "timestamp_ntz" else []
        about = metadata(field("id", "long"), field("p", kind), partition_by=["p"])
        log = tables[name_of(kind)] = Log(folder / name_of(kind), protocol(*features), about)
        numbered = enumerate([None, *values], -1)
        log.commit(*(log.data(f"{id}.parquet", {"p": text}, id=[id]) for id, text in numbered))
    return tables


def filters(literals):
    """Conditions on `p`, each with the ids that it keeps."""
    ids = list(range(len(literals)))
    return {
        "p IS NULL": [-1],
        "p IS NOT NULL": ids,
        **{f"p = {literal}": [id] for id, literal in enumerate(literals)},
        f"p > {literals[0]}": ids[1:],
        f"p < {literals[-1]}": ids[:-1],
        f"p <= {literals[-1]} OR p IS NULL AND id > 0": ids,
        f"p <> {literals[0]}": ids[1:],
    }
