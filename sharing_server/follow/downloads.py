"""Fetches the files that actions name, so that the kernel reads only from a scratch folder.

Left to fetch them itself, it would wait without end, take an error page for data, and look on this
machine's disk for a URL that is not signed in a way it knows.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import requests

from sharing_server.follow.replies import Json

_PARALLEL = 8
_TIMEOUTS = (10, 60)


def with_local_files(actions: Iterable[Json], folder: Path) -> list[Json]:
    files = [(kind, dict(file)) for action in actions for kind, file in action.items()]
    vectors = [file.get("deletionVector") or {} for _, file in files]
    data_urls = {file["path"] for _, file in files}
    vector_urls = {each["pathOrInlineDv"] for each in vectors if each.get("storageType") == "p"}
    paths = {url: folder / str(number) for number, url in enumerate(data_urls | vector_urls)}
    with requests.Session() as session, ThreadPoolExecutor(_PARALLEL) as pool:
        list(pool.map(lambda url: _download(session, url, paths[url]), paths))
    for url in data_urls:
        _widen_old_timestamps(paths[url])

    for (_, file), vector in zip(files, vectors, strict=True):
        path = paths[file["path"]]
        file.update(path=path.name, size=path.stat().st_size)
        if vector.get("storageType") == "p":
            file["deletionVector"] = vector | {
                "pathOrInlineDv": paths[vector["pathOrInlineDv"]].as_uri()
            }
    return [{kind: file} for kind, file in files]


def _download(session: requests.Session, url: str, path: Path) -> None:
    request = session.prepare_request(requests.Request("GET", url))
    request.url = url  # Exactly as it was signed.
    options = session.merge_environment_settings(url, {}, True, None, None)
    with session.send(request, timeout=_TIMEOUTS, **options) as response, path.open("wb") as file:
        response.raise_for_status()
        file.writelines(response.iter_content(1 << 20))


def _widen_old_timestamps(path: Path) -> None:
    """The kernel reads Spark's INT96 as nanoseconds, and so turns the year 9999 into 1816."""
    with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        if all(column.physical_type != "INT96" for column in file.schema):
            return
        rows = file.read()
    pq.write_table(rows, path, store_schema=False)
