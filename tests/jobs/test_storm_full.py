"""Tenants read through two replicas while jobs pack, repack and prune, and workers are killed."""

import io
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import DeltaTable

from tests.support.processes import eventually
from tests.support.tenants import caught_up

STEPS = int(os.getenv("STORM_STEPS", "16"))


def rows_in(files, urls):
    """Counts each (id, amount), where a deleted row counts down. None if a URL has expired."""
    counts = Counter()
    for file, url in zip(files, urls, strict=True):
        reply = requests.get(url)
        if reply.status_code == 403 and "expired" in reply.text:
            return None
        assert (reply.status_code, len(reply.content)) == (200, file["size"]), reply.text
        for row in pq.read_table(io.BytesIO(reply.content)).to_pylist():
            is_gone = file["kind"] == "remove" or row.get("_change_type") == "delete"
            counts[row["id"], row["amount"]] += -1 if is_gone else 1
    return counts


@pytest.mark.parametrize(
    ("keys", "is_shared"), [({}, False), ({"maskColumns": {"email": "hash"}}, True)]
)
def test_every_answer_is_right_and_only_the_needed_packs_are_left(tenants, work, keys, is_shared):
    def expected(n, version):
        rows = DeltaTable(tenants.root, version=version).to_pyarrow_table()
        rows = rows.filter(pc.field("tenant") == f"t{n}")
        return Counter(zip(rows["id"].to_pylist(), rows["amount"].to_pylist(), strict=True))

    def keep_reading(seed):
        random, right = Random(seed), 0
        while not done.is_set():
            n, (asked, other) = random.randrange(3), random.sample(servers, 2)
            caller = asked.with_token(f"r{n}")
            answer = caller.query()
            version, base = answer.version, Counter()
            if version and random.random() < 0.5:
                first = random.randint(max(1, version - 5), version)
                answer = caller.changes(startingVersion=first, endingVersion=version)
                base = expected(n, first - 1)
            urls = [file["url"].replace(asked.endpoint, other.endpoint) for file in answer.files]
            if (counts := rows_in(answer.files, urls)) is not None:
                base.update(counts)
                assert base == expected(n, version)
                right += 1
        return right

    tenants.append()
    tenants.table |= keys
    settings = {"signingKeys": ["s" * 32], "preSignedUrlTimeoutSeconds": 3}
    settings |= {"rewriteLocation": "copies" if is_shared else None, "watchIntervalSeconds": 0.05}
    tenants.save(
        jobs={"enabled": False, "leaseSeconds": 1}, database="sqlite:///admin.sqlite", **settings
    )
    servers = [tenants.serve("--state-dir", name) for name in "ab"]
    workers = {name: work(tenants.path, "--state-dir", name) for name in "ab"}
    random, done = Random(1), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(keep_reading, seed) for seed in range(2)]
        try:
            for step in range(STEPS):
                version = (
                    tenants.append() if step % 3 == 0 else tenants.update(f"id % 7 = {step % 7}")
                )
                if step % 4 == 0:
                    tenants.onboard(4) if step % 8 else tenants.offboard(4)
                time.sleep(random.uniform(0.1, 0.4))  # So that kills fall anywhere in a run.
                if step % 2:
                    workers[name := random.choice("ab")].kill()
                    workers[name] = work(tenants.path, "--state-dir", name)
        finally:
            done.set()
        assert all(reader.result() > 3 for reader in readers)

    live = len(tenants.delta.file_uris())
    for server, place in zip(servers, (".", ".") if is_shared else "ab", strict=True):
        caught_up(server, version)
        folder = tenants.folder / place
        eventually(lambda: len([*folder.glob("copies/v1/*/copies/*")]) == live)  # noqa: B023
    assert not any("Traceback" in each.log for each in (*servers, *workers.values()))
