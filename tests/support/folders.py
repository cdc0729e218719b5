"""Folders of Parquet files, and servers that list them at every request."""

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.derived.folders import table as folder_table


def always_listing():
    """To `prepare` a server, so that a test need not wait for its next listing."""
    folder_table.LISTING_SECONDS = 0


def put(folder, name, /, **columns):
    """Writes a file under another name, and moves it into place."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), draft := path.with_name(".draft"))
    return draft.replace(path)


def as_parquet(folder, **keys):
    return {"location": folder, "format": "parquet", **keys}


def table_id(caller, table="t"):
    return caller.metadata(table).metadata["id"]
