"""Webhooks and destinations for many tenants of one table."""

import asyncio
import json
import shutil
import socket
import time
from base64 import b64encode
from collections import defaultdict
from statistics import quantiles

import pyarrow as pa
import pyarrow.compute as pc
import requests
from aiohttp import web
from deltalake import DeltaTable, write_deltalake

from benchmarks.report import Figure, Ratio
from tests.support.administered import ADMIN
from tests.support.minio import KEY, SECRET, free_port
from tests.support.processes import eventually

_FORMATS = ("delta", "iceberg", "parquet", "csv")
_ENVIRONMENT = {"HOOK_SECRET": "whsec_" + b64encode(b"k" * 32).decode(), "STORE_SECRET": SECRET}


def _append(root, first, rows, tenants):
    ids = pa.arange(first, first + rows)
    tenant = pc.subtract(ids, pc.multiply(pc.divide(ids, tenants), tenants))
    email = pc.binary_join_element_wise(ids.cast(pa.string()), "example.com", "@")
    values = {"id": ids, "tenant": tenant, "email": email, "amount": pc.random(rows)}
    write_deltalake(root, pa.table(values), mode="append")


def _serving(bench, root, push_of, tenants):
    """Starts a server with its jobs, and a recipient for each tenant with the keys of `push_of`."""
    shutil.rmtree(folder := bench.folder / "pushed-to", ignore_errors=True)
    folder.mkdir()
    for n in range(tenants):
        file = {"version": 1, "shares": ["s"], "properties": {"tenant": n}} | push_of(n)
        (folder / f"r{n}.yaml").write_text(json.dumps(file))
    table = {"location": root, "rowFilter": "tenant = ${recipient.tenant}"}
    admin = {"port": free_port(), "tokens": [{"name": "a", "token": ADMIN, "role": "admin"}]}
    server = bench.ours(
        env=_ENVIRONMENT,
        local={"t": table},
        recipientsDir=str(folder),
        admin=admin,
        jobs={"enabled": True},
        outbound={"allowedNetworks": ["127.0.0.1/32"]},
    )
    server.admin = f"http://127.0.0.1:{admin['port']}/api/v1"
    return server


def webhooks(bench):
    yield from asyncio.run(_webhooks(bench))


async def _webhooks(bench, tenants=1000, commits=3):
    root, port, heard = bench.folder / "hooked", free_port(), defaultdict(dict)
    live = tenants - tenants // 10

    async def take(request):
        if (tenant := int(request.match_info["tenant"])) >= live:
            await asyncio.Event().wait()
        heard[(await request.json())["data"]["version"]].setdefault(tenant, time.monotonic())
        return web.Response(status=204)

    def push_of(n):  # Half of the dead never answer, and half refuse to connect.
        url = f"http://127.0.0.1:{closed.getsockname()[1] if n >= live and n % 2 else port}/{n}"
        return {
            "webhooks": {"hook": {"url": url, "secret": "${env:HOOK_SECRET}", "tables": "s.d.t"}}
        }

    async def all_hear_of(version):
        async with asyncio.timeout(180):
            while len(heard[version]) < live:
                await asyncio.sleep(0.05)
        await asyncio.sleep(3)

    def update(**values):  # One row of each tenant's, from the middle of one file.
        DeltaTable(root).update(values, predicate=f"id >= 15000 AND id < {15000 + tenants}")

    changes = {
        "an append": lambda version: _append(root, 10_000 * version, 10_000, tenants),
        "an update": lambda _: update(email="concat('z', email)"),
        "an update that changes no statistic": lambda _: update(amount="amount + 1"),
    }
    for number in range(19):
        _append(root, 10_000 * number, 10_000, tenants)
    app = web.Application()
    app.router.add_post("/{tenant}", take)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    delays, work = defaultdict(list), defaultdict(list)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with _serving(bench, root, push_of, tenants) as server:
            await all_hear_of(18)
            for version, kind in enumerate([*changes] * commits, 19):
                before = server.all_processor_seconds()
                changes[kind](version)
                committed = time.monotonic()
                await all_hear_of(version)
                delays[kind].append(quantiles(heard[version].values(), n=100)[-1] - committed)
                work[kind].append(server.all_processor_seconds() - before)
            await asyncio.sleep(20)
            before = server.all_processor_seconds()
            await asyncio.sleep(10)
            idle = 10 * (server.all_processor_seconds() - before)
    await runner.cleanup()
    figures = []
    for kind in changes:
        what = f"From {kind} to the calls of 1,000 tenants' webhooks"
        figures += [
            Figure(what, delays[kind], at_most=5),
            Figure("The server's processor time for that", work[kind]),
        ]
    return [*figures, Figure("The same webhooks, idle", [idle], "% of a core")]


def destinations(bench, tenants=100, files=10):
    root, client = bench.folder / "delivered", bench.minio.client
    client.create_bucket(Bucket="customers")
    for number in range(files):
        _append(root, 500_000 * number, 500_000, tenants)

    def push_of(n):
        place = {"location": f"s3://customers/{n}", "endpoint": bench.minio.endpoint}
        options = {"access_key_id": KEY, "secret_access_key": "${env:STORE_SECRET}"}
        keys = {"options": options, "format": _FORMATS[n % 4], "every": "0s", "tables": "s.d.t"}
        return {"destinations": {"own": place | keys}}

    def names(prefix=""):
        pages = client.get_paginator("list_objects_v2").paginate(Bucket="customers", Prefix=prefix)
        return {each["Key"] for page in pages for each in page.get("Contents", ())}

    def have_reached(version):
        def status_of(n):
            url = f"{server.admin}/recipients/r{n}/destinations/own"
            return requests.get(url, headers={"Authorization": f"Bearer {ADMIN}"}).json()["status"]

        time.sleep(1)
        return all(status_of(n)["versions"].get("s.d.t") == version for n in range(tenants))

    def change_one_row():
        DeltaTable(root).update({"amount": "2"}, predicate="id = 0")
        eventually(lambda: have_reached(files), 600)

    with _serving(bench, root, push_of, tenants) as server:
        first = server.peak_during(lambda: eventually(lambda: have_reached(files - 1), 900))
        before = names()
        peak = max(first, server.peak_during(change_one_row)) / 2**20
    written = [n for n in names() - before if n.endswith((".parquet", ".csv"))]
    assert len([name for name in before if "/data/" in name]) == files * tenants // 2
    what = "Peak memory of a server and its jobs, with 100 destinations of 5 million rows in all"
    yield Figure(what, [peak], "MiB", at_most=1536)
    what = "Data files written to all of them for a change of one row"
    yield Ratio(what, [len(written)], "the files that hold it", [1], "", at_most=1)
