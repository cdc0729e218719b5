"""Two contenders: what one would write with libraries, and a handler that does nothing.

Usage: python -m benchmarks.baselines PORT
"""

import hashlib
import sys
from datetime import timedelta

import obstore
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import uvloop
from aiohttp import web
from deltalake import DeltaTable
from obstore.store import S3Store

_CHUNK = 4096


def listed(name):
    return pa.table(DeltaTable(f"s3://lake/{name}").get_add_actions(flatten=True))


def values(column):
    """Python objects for times are slow to make, so those become text in Arrow."""
    return (
        pc.cast(column, pa.string()) if pa.types.is_temporal(column.type) else column
    ).to_pylist()


def objects(files, prefix):
    names = [name for name in files.column_names if name.startswith(prefix)]
    keys = [name.removeprefix(prefix) for name in names]
    return [
        dict(zip(keys, row, strict=True))
        for row in zip(*(values(files[name]) for name in names), strict=True)
    ]


def lines(files, store):
    paths = files["path"].to_pylist()
    columns = (
        *(paths, obstore.sign(store, "GET", paths, timedelta(hours=1))),
        *(files["size_bytes"].to_pylist(), files["num_records"].to_pylist()),
        *(objects(files, prefix) for prefix in ("partition.", "min.", "max.", "null_count.")),
    )
    for path, url, size, records, partition, low, high, nulls in zip(*columns, strict=True):
        stats = {"numRecords": records, "minValues": low, "maxValues": high, "nullCount": nulls}
        id = hashlib.md5(path.encode()).hexdigest()
        file = {
            "url": url,
            "id": id,
            "partitionValues": partition,
            "size": size,
            "stats": orjson.dumps(stats).decode(),
        }
        yield orjson.dumps({"file": file}, option=orjson.OPT_APPEND_NEWLINE)


async def query(request):
    name = request.match_info["table"]
    files, store = listed(name), S3Store("lake", prefix=name)
    response = web.StreamResponse()
    await response.prepare(request)
    for start in range(0, len(files), _CHUNK):
        await response.write(b"".join(lines(files.slice(start, _CHUNK), store)))
    return response


async def only_list(request):
    return web.Response(text=str(len(listed(request.match_info["table"]))))


async def floor(request):
    return web.Response()


if __name__ == "__main__":
    table, app = "/delta-sharing/shares/s/schemas/d/tables/{table}", web.Application()
    app.add_routes(
        [
            web.post(f"{table}/query", query),
            web.get(f"{table}/list", only_list),
            web.get(f"{table}/version", floor),
        ]
    )
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
