"""A thousand tenants, mixed at random in one live table: packs, and the jobs that make them."""

import asyncio
import itertools
import json
import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from statistics import mean, median, quantiles

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import requests
from deltalake import DeltaTable, Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from benchmarks.bench import sampled
from benchmarks.report import Figure, Ratio
from sharing_server.config.recipients import RecipientSettings
from sharing_server.config.settings import Settings
from sharing_server.follow import changes
from sharing_server.jobs.preparing import Prepared, Preparer
from sharing_server.jobs.targets import all_tables, targets_of
from sharing_server.scan.copy_plans import plan_copies
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from sharing_server.tokens.secrets import secret_hash
from tests.support.administered import ADMIN
from tests.support.minio import free_port
from tests.support.processes import eventually
from tests.support.servers import Caller, config_of
from tests.support.tenants import BY_TENANT, write_recipient

_TENANTS, _FILES, _ROWS = 1000, 4, 250_000
_MERGED_ROWS, _MERGE_SECONDS, _FOLLOWERS = 400, 4, 100
_LIVE_SECONDS = int(os.getenv("LIVE_SECONDS", "300"))
_SLICED = {"rowFilter": BY_TENANT}
_HASHED = _SLICED | {"maskColumns": {"email": "hash"}}
_places = (f"s3://lake/slices-{number}" for number in itertools.count())


def packing(bench):
    """Times what the job does for one commit of four files, in this process."""

    def seconds(location, keys, tenants):
        async def prepare():
            targets = await targets_of(state, await all_tables(state))
            outcomes = [outcome async for _, outcome in Preparer().prepare(targets, plan_copies)]
            assert outcomes == [Prepared(0, _FILES, None)], outcomes

        place = next(_places)
        config = config_of(
            {"t": {"location": location, **keys}}, rewriteLocation=place, maskKey="k" * 32
        )
        settings = Settings.from_values(config | {"storage": storage}, bench.folder)
        state = ServerState.build(settings, recipients[tenants], Keyring(["k" * 32]))
        started = time.perf_counter()
        asyncio.run(prepare())
        took = time.perf_counter() - started
        objects[str(keys), tenants] = len(_objects(bench, place)) / _FILES
        return took

    options = {
        key.lower().removeprefix("aws_"): value
        for key, value in bench.minio.env.items()
        if "KEY" in key
    }
    storage = [{"prefix": "s3://lake", "endpoint": bench.minio.endpoint, "options": options}]
    recipients, objects = {n: _recipients(n) for n in (_TENANTS, 10_000)}, {}
    few, many = (_table(bench, tenants=tenants) for tenants in recipients)
    kinds = (
        (few, {"columns": _rows(pa.arange(0, 1)).column_names}, _TENANTS),
        (few, _SLICED, _TENANTS),
        (few, _HASHED, _TENANTS),
        (many, _SLICED, 10_000),
    )
    plain, sliced, hashed, more = zip(
        *sampled(lambda: [seconds(*k) for k in kinds], 3), strict=True
    )
    most = [max(objects.values())]
    yield Figure("Stored for each source file", most, "objects", at_most=5)
    yield Ratio("All 1,000 tenants' slices of a commit", sliced, "one plain copy", plain, at_most=5)
    yield Ratio("The same for 10,000 tenants", more, "one plain copy", plain, at_most=25)
    yield Ratio("The same for 1,000, with a hashed column", hashed, "without", sliced, at_most=4)


def live_tenants(bench):
    """Followers are threads of two other processes, and the writer is deltalake, in a third."""
    location = _table(bench)
    with _serving(bench, location) as server, _processes(3) as pool:
        callers = [
            Caller(f"{server.origin}/delta-sharing", f"r{n}", bench.folder)
            for n in range(_FOLLOWERS)
        ]
        callers[0].query()
        _wait_for_jobs(server, 0)
        list(pool.map(time.sleep, [1] * 3))  # The processes have started.
        idle = _ninetieth(server, lambda times: len(times) < 200)
        ends = time.time() + _LIVE_SECONDS + _MERGE_SECONDS
        urls = [caller.url() for caller in callers]
        following = [pool.submit(_follow, urls[half::2], ends) for half in (0, 1)]
        merging = pool.submit(_keep_merging, location, bench.minio.deltalake_options, ends)
        lags, peak = [], 0
        while wait([merging], timeout=0.5).not_done:
            lags.append(max(0.001, *(job["lagSeconds"] or 0 for job in _jobs(server))))
            peak = max(peak, server.memory())
        committed = _commit_times(bench, location, merging.result())
        arrivals = sorted(arrival for each in following for arrival in each.result())
        delays = [at - committed[version] for version, at in arrivals if version in committed]

        # The followers end with their processes, so that only the jobs compete with the queries.
        pool.shutdown()
        _wait_for_jobs(server, max(committed))
        _compact(location, bench.minio.deltalake_options)
        beside = _ninetieth(
            server, lambda times: len(times) % 5 or not _has_reached(server, max(committed) + 1)
        )
        first, warm = (_every_tenants_query(server) for _ in range(2))

    third = len(delays) // 3
    work = (
        f"From a MERGE to its rows at each of {_FOLLOWERS} followers, over {len(committed)} commits"
    )
    yield Figure(work, [median(delays)], at_most=3)
    yield Ratio(
        "The same in the last third",
        [median(delays[-third:])],
        "the first",
        [median(delays[:third])],
        at_most=1.5,
    )
    third = len(lags) // 3
    yield Ratio(
        "The jobs' mean lag in the last third",
        [mean(lags[-third:])],
        "the first",
        [mean(lags[:third])],
        at_most=1.5,
    )
    yield Figure("Peak memory of server and jobs meanwhile", [peak / 2**30], "GiB", at_most=1.5)
    yield Ratio("Every tenant's first query after a compaction", [first], "warm", [warm], at_most=2)
    yield Ratio(
        "A small query's 90th percentile beside the jobs", [beside], "idle", [idle], at_most=3
    )


def packing_memory(bench):
    def peak(files, rows):
        def read():
            assert Caller(f"{server.origin}/delta-sharing", "r0", bench.folder).query().files
            _wait_for_jobs(server, 0)
            _append(bench, location, files, rows)
            _wait_for_jobs(server, 1)

        with _serving(bench, location := _table(bench, files=1, rows=_ROWS)) as server:
            return server.peak_during(read) / 2**30

    work = "Peak memory of server and jobs, packing a commit of"
    for size, files, rows in (
        ("a million rows", 4, _ROWS),
        ("ten times the files", 40, _ROWS),
        ("files ten times as large", 4, 10 * _ROWS),
    ):
        yield Figure(f"{work} {size}", [peak(files, rows)], "GiB", at_most=1.5)


def _rows(ids, tenants=_TENANTS):
    def drawn(most, seed):
        return pc.floor(pc.multiply(pc.random(len(ids), initializer=seed), most)).cast("int64")

    seed = ids[0].as_py()
    people = drawn(10**6, seed + 1).cast("string")
    return pa.table(
        {
            "id": ids,
            "tenant": pc.binary_join_element_wise("t", drawn(tenants, seed).cast("string"), ""),
            "email": pc.binary_join_element_wise("person", people, "@example.com", ""),
            "status": pa.array(["new", "paid", "sent", "done"]).take(drawn(4, seed + 2)),
            "amount": pc.divide(drawn(10**5, seed + 3).cast("double"), 100),
            "created": pc.add(drawn(10**13, seed + 4), 17 * 10**14).cast(pa.timestamp("us", "UTC")),
        }
    )


def _table(bench, files=_FILES, rows=_ROWS, tenants=_TENANTS):
    """Gives the location of a table whose first commit has all its files."""
    location = next(_places)
    _append(bench, location, files, rows, tenants, is_new=True)
    return location


def _append(bench, location, files, rows, tenants=_TENANTS, is_new=False):
    options, actions, name = bench.minio.deltalake_options, [], random.getrandbits(32)
    for number in range(files):
        data, file = (
            _rows(pa.arange(number * rows, (number + 1) * rows), tenants),
            pa.BufferOutputStream(),
        )
        pq.write_table(data, file)
        content, path = file.getvalue().to_pybytes(), f"{name}-{number}.parquet"
        key = f"{location.removeprefix('s3://lake/')}/{path}"
        bench.minio.client.put_object(Bucket="lake", Key=key, Body=content)
        stats = json.dumps({"numRecords": rows})
        actions.append(AddAction(path, len(content), {}, int(time.time() * 1000), True, stats))
    schema, feed = Schema.from_arrow(data.schema), {"delta.enableChangeDataFeed": "true"}
    if is_new:
        create_table_with_add_actions(
            location, schema, actions, configuration=feed, storage_options=options
        )
    else:
        DeltaTable(location, storage_options=options).create_write_transaction(
            actions, "append", schema
        )


def _recipients(count):
    def recipient(n):
        keys = {
            "shares": ["s"],
            "properties": {"tenant": f"t{n}"},
            "tokens": [{"sha256": secret_hash(f"r{n}")}],
        }
        return RecipientSettings.from_values({"version": 1, **keys}, None)

    return {f"r{n}": recipient(n) for n in range(count)}


def _objects(bench, place):
    prefix = place.removeprefix("s3://lake/") + "/"
    return bench.minio.client.list_objects_v2(Bucket="lake", Prefix=prefix)["Contents"]


def _commit_times(bench, location, last):
    """When the store took each commit after the first."""
    files = {
        each["Key"].rpartition("/")[2]: each for each in _objects(bench, f"{location}/_delta_log")
    }
    return {v: files[f"{v:020}.json"]["LastModified"].timestamp() for v in range(1, last + 1)}


@contextmanager
def _serving(bench, location):
    folder, port = bench.folder / "tenants", free_port()
    for n in range(0 if folder.exists() else _TENANTS):
        write_recipient(folder, f"r{n}", tenant=f"t{n}")
    admin = {"port": port, "tokens": [{"name": "ops", "token": ADMIN, "role": "admin"}]}
    settings = {"recipientsDir": str(folder), "rewriteLocation": next(_places), "admin": admin}
    tables = {"t": {"location": location, **_SLICED}}
    with bench.ours(local=tables, jobs={"enabled": True}, **settings) as server:
        server.jobs_url = f"http://127.0.0.1:{port}/api/v1/jobs"
        yield server


def _jobs(server):
    reply = requests.get(server.jobs_url, headers={"Authorization": f"Bearer {ADMIN}"})
    return [job for job in reply.json()["items"] if job["table"]]


def _has_reached(server, version):
    return {job["version"] for job in _jobs(server)} == {version}


def _wait_for_jobs(server, version):
    eventually(lambda: time.sleep(0.3) or _has_reached(server, version), 600)


def _ninetieth(server, goes_on):
    times = []
    with requests.Session() as session:
        session.headers["Authorization"] = "Bearer r999"
        while goes_on(times) or len(times) < 20:
            started = time.perf_counter()
            session.post(
                server.url("thousand", "query"), json={"predicateHints": ["id = 0"]}
            ).raise_for_status()
            times.append(time.perf_counter() - started)
            time.sleep(0.02)
    return quantiles(times, n=10)[-1]


def _every_tenants_query(server):
    started = time.perf_counter()
    with requests.Session() as session:
        for n in range(_TENANTS):
            reply = session.post(
                server.url("t", "query"), json={}, headers={"Authorization": f"Bearer r{n}"}
            )
            assert '"url"' in reply.text, reply.text
    return time.perf_counter() - started


def _processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), initializer=_rest)


def _rest():
    """Does nothing, but a new process imports this module for it."""


def _keep_merging(location, options, ends):
    """Gives the last version. A merge that takes too long is followed by the next at once."""
    table = DeltaTable(location, storage_options=options)
    due = time.time() + _MERGE_SECONDS
    while due < ends - 2 * _MERGE_SECONDS:
        time.sleep(max(0, due - time.time()))
        source = _rows(pa.array(random.sample(range(_FILES * _ROWS), _MERGED_ROWS)))
        merge = table.merge(source, "t.id = s.id", source_alias="s", target_alias="t")
        merge.when_matched_update({"amount": "s.amount", "status": "s.status"}).execute()
        due = max(due + _MERGE_SECONDS, time.time())
    return table.version()


def _compact(location, options):
    table = DeltaTable(location, storage_options=options)
    metrics = table.optimize.z_order(
        ["created"], target_size=table.get_add_actions().column("size_bytes").to_pylist()[0]
    )
    assert metrics["numFilesAdded"]


def _follow(urls, ends):
    """Gives each version with each time at which a follower had its rows."""

    def follow(url):
        for batch in changes(url, starting_version=1):
            versions = set(batch.rows.read_all()["_commit_version"].to_pylist())
            arrivals.extend((version, time.time()) for version in versions)

    arrivals = []
    for url in urls:
        threading.Thread(target=follow, args=(url,), daemon=True).start()
    time.sleep(ends - time.time())
    return list(arrivals)
