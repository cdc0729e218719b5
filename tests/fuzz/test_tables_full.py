"""Whatever a table's files hold, the answer is no 5xx, and nothing outside the table is read."""

import asyncio
import json
import struct
from contextlib import contextmanager

import pytest
import requests
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pyroaring import BitMap64

from sharing_server.delta.actions import z85
from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.errors import BrokenTable
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.location import Location
from tests.fuzz.values import altered, damaged, texts
from tests.support.features import SECRET, People
from tests.support.logs import Log, add, cdc, masked, metadata, protocol, remove
from tests.support.processes import eventually
from tests.support.servers import DELTA, PARQUET, Server, config_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    logs = {"people": People(folder / "people"), "t": Log(folder / "t")}
    for id in range(3):
        logs["t"].append(id)
    logs["t"].checkpoint()
    logs["t"].append(3)
    sliced = {"location": logs["people"], "partitionFilter": {"country": "DE"}}
    config = config_of(logs | {"sliced": sliced}, rewriteLocation="copies")
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    server = Server(["serve", "-c", "config.yaml"], folder)
    server.logs = logs
    yield server
    server.stop()


@contextmanager
def replaced(path, content):
    before = path.read_bytes() if path.exists() else None
    path.write_bytes(content)
    try:
        yield
    finally:
        path.unlink() if before is None else path.write_bytes(before)


def answers(server, table, format, start):
    found = [
        server.metadata(table, format),
        server.query(table, format, predicateHints=["id > 0", "country = 'DE'"]),
        server.query(table, format, limitHint=1, timestamp="2026-01-01T00:03:00Z"),
        server.query(table, format, startingVersion=start),
        server.changes(table, format, startingVersion=start, includeHistoricalMetadata=True),
    ]
    assert all(answer.status < 500 for answer in found), server.log[-3000:]
    return found


formats = st.sampled_from([PARQUET, DELTA])


@given(st.data(), formats, st.sampled_from(["people", "sliced"]))
def test_odd_actions(server, data, format, table):
    log = server.logs["people"]
    file = json.loads(log.path(4).read_text())
    definition = log.metadata()["metaData"]
    schema = json.dumps(data.draw(altered(json.loads(definition["schemaString"]))))
    stats = json.dumps(data.draw(altered(json.loads(file["add"]["stats"]))))
    sound = [
        *(protocol("deletionVectors", "columnMapping"), log.metadata(), remove(file), cdc(file)),
        *(masked(file, log.vector([0], "i")), {"commitInfo": {"inCommitTimestamp": 1}}),
    ]
    action = data.draw(
        st.sampled_from(sound).flatmap(altered)
        | st.just({"metaData": definition | {"schemaString": schema}})
        | st.just({"add": file["add"] | {"stats": stats}})
    )
    with replaced(log.path(5), json.dumps(action).encode()):
        answers(server, table, format, 5)


@given(st.data(), formats, st.sampled_from(["3.checkpoint.parquet", "4.json", "_last_checkpoint"]))
def test_a_damaged_log_recovers_once_it_is_mended(server, data, format, name):
    log = server.logs["t"]
    (path,) = log.root.glob(f"_delta_log/*{name}")
    with replaced(path, data.draw(damaged(path.read_bytes()))):
        log.path(4).write_bytes(log.path(4).read_bytes())  # So that the server loads it anew.
        snapshot = answers(server, "t", format, 3)[1]
    names = [f"{version}.parquet" for version in range(1, 5)]
    if snapshot.status == 200:  # Damage that raised no error waits for the next review.
        eventually(lambda: server.query().names == names)
    assert server.query().names == names


segments = st.sampled_from(
    ["..", "%2E%2E", "%2e.", "%252E%252E", ".", "", "t", "link", "up", "..%2F", "..\\", "file:"]
)


@given(st.data(), st.lists(segments | texts, max_size=4), st.booleans())
def test_no_path_leads_out_of_the_table(server, data, segments, is_vector):
    log, outside = server.logs["t"], server.folder / "secret"
    outside.write_text(SECRET)
    for name, target in (("link", outside), ("up", outside.parent)):
        (log.root / name).unlink(missing_ok=True)
        (log.root / name).symlink_to(target)
    starts = ["", f"{log}/", f"{server.folder}/", f"file://{log}/", f"file://localhost{log}/"]
    path = data.draw(st.sampled_from(starts)) + "/".join(
        [*segments, data.draw(st.sampled_from(["secret", "link"]))]
    )
    vector = {"storageType": "p", "pathOrInlineDv": path, "sizeInBytes": 1, "cardinality": 1}
    actions = protocol("deletionVectors"), masked(add("a"), vector) if is_vector else add(path)
    with replaced(log.path(5), "\n".join(map(json.dumps, actions)).encode()):
        answer = server.query("t", DELTA, startingVersion=5)
        assert answer.status in (200, 400), server.log[-3000:]
        for file in answer.files if answer.status == 200 else ():
            reply = requests.get(file.get("deletionVector", {}).get("pathOrInlineDv", file["url"]))
            assert reply.status_code in (400, 403, 404), server.log[-3000:]


row_sets = st.sets(st.integers(0, 70_000) | st.integers(0, 2**40), max_size=20) | st.builds(
    range, st.integers(0, 9), st.integers(0, 70_000), st.integers(1, 3)
)


@given(st.data(), row_sets, st.booleans())
def test_inline_vectors(data, rows, has_runs):
    bitmap = BitMap64(rows)
    if has_runs:
        bitmap.run_optimize()
    sound = struct.pack("<I", 1681511377) + bitmap.serialize()

    def decoded(text):
        return DeletionVector(
            "id", None, json.dumps(text)[1:-1], None, len(sound), len(rows)
        ).inline_rows()

    assert decoded(z85.encode(sound)) == bitmap
    try:
        found = decoded(data.draw(damaged(sound).map(z85.encode) | texts))
    except BrokenTable:
        return
    # An inline vector has no checksum, so damage can give other rows. They must still be a set.
    assert list(found) == sorted(set(found))
    assert len(list(found)) == len(rows)


@given(st.data(), row_sets)
def test_a_stored_vector_gives_its_rows_or_an_error(tmp_path_factory, data, rows):
    log = Log(tmp_path_factory.mktemp("vector"), protocol(), metadata())
    size = log.vector(rows)["sizeInBytes"]
    (path,) = log.root.glob("*.bin")
    path.write_bytes(data.draw(damaged(path.read_bytes())))

    async def read():
        folder = LocalFolder(Location.parse(str(log)))
        vector = DeletionVector("id", path.name, None, 1, size, len(rows))
        return await vector.stored_rows(folder, await folder.stat(path.name))

    try:
        assert asyncio.run(read()) == BitMap64(rows)
    except BrokenTable as error:
        assert "deletion vector" in error.message
